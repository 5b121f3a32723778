#include "kernels/attention/attention.hpp"

#include "bindings/bindings.hpp"

namespace pyneedle::bindings {

void bind_attention(nb::module_& module) {
  nb::class_<AttentionOptions>(module, "AttentionOptions")
      .def(nb::init<double, bool, double>(), "scale"_a, "causal"_a, "dropout"_a);
  module.def(
      "attention",
      [](const Array& q, const Array& k, const Array& v, const MaybeArray& random_key,
         const AttentionOptions& options) {
        const AttentionResult result = attention({q, k, v, or_absent(random_key)}, options);
        return std::pair(result.output, result.statistics);
      },
      "q"_a, "k"_a, "v"_a, "random_key"_a.none(), "options"_a);
  module.def(
      "attention_backward",
      [](const Array& grad, const Array& q, const Array& k, const Array& v,
         const MaybeArray& random_key, const Array& output, const Array& statistics,
         const AttentionOptions& options) {
        const AttentionGradients result = attention_backward(grad, {q, k, v, or_absent(random_key)},
                                                             {output, statistics}, options);
        return std::tuple(result.queries, result.keys, result.values);
      },
      "grad"_a, "q"_a, "k"_a, "v"_a, "random_key"_a.none(), "output"_a, "statistics"_a,
      "options"_a);
}

}  // namespace pyneedle::bindings
