#include "kernels/attention/attention.hpp"

#include "bindings/bindings.hpp"

namespace pyneedle::bindings {

void bind_attention(nb::module_& module) {
  nb::class_<AttentionOptions>(module, "AttentionOptions")
      .def(nb::init<double, bool, double>(), "scale"_a, "causal"_a, "dropout"_a);
  module.def(
      "attention",
      [](const Array& q, const Array& k, const Array& v, const MaybeArray& random_key,
         const AttentionOptions& options, const MaybeArray& mask) {
        const AttentionResult result =
            attention({q, k, v, or_absent(random_key), or_absent(mask)}, options);
        return std::pair(result.output, result.statistics);
      },
      "q"_a, "k"_a, "v"_a, "random_key"_a.none(), "options"_a, "mask"_a.none() = nb::none());
  module.def(
      "attention_backward",
      [](const Array& grad, const Array& q, const Array& k, const Array& v,
         const MaybeArray& random_key, const Array& output, const Array& statistics,
         const AttentionOptions& options, const MaybeArray& mask, bool for_mask) {
        const AttentionGradients result =
            attention_backward(grad, {q, k, v, or_absent(random_key), or_absent(mask)},
                               {output, statistics}, options, for_mask);
        return std::tuple(result.queries, result.keys, result.values, or_none(result.mask));
      },
      "grad"_a, "q"_a, "k"_a, "v"_a, "random_key"_a.none(), "output"_a, "statistics"_a, "options"_a,
      "mask"_a.none() = nb::none(), "for_mask"_a = false);
  module.def("check_attention_mask", &check_attention_mask, "mask"_a, "scores"_a);
  module.def("attention_dropout_factors", &attention_dropout_factors, "random_key"_a, "shape"_a,
             "dtype"_a, "dropout"_a);
}

}  // namespace pyneedle::bindings
