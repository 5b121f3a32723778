#include "bindings/bindings.hpp"
#include "kernels/attention/attention.hpp"
#include "kernels/rnn/lstm.hpp"

namespace pyneedle::bindings {
namespace {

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

void bind_lstm(nb::module_& module) {
  module.def(
      "lstm",
      [](const Array& projected, const Array& weight, const Array& hidden, const Array& cell) {
        const LstmResult result = lstm(projected, weight, hidden, cell);
        return std::pair(result.states, result.gates);
      },
      "projected"_a, "weight"_a, "hidden"_a, "cell"_a);
  module.def(
      "lstm_backward",
      [](const Array& grad, const Array& weight, const Array& gates) {
        const LstmGradients result = lstm_backward(grad, weight, gates);
        return std::tuple(result.projected, result.hidden, result.cell);
      },
      "grad"_a, "weight"_a, "gates"_a);
}

}  // namespace

void bind_sequence(nb::module_& module) {
  bind_attention(module);
  bind_lstm(module);
}

}  // namespace pyneedle::bindings
