#include "bindings/bindings.hpp"
#include "bindings/tuples.hpp"
#include "kernels/conv/conv.hpp"
#include "kernels/gemm/linear.hpp"
#include "kernels/rnn/lstm.hpp"

namespace pyneedle::bindings {
namespace {

void bind_linear(nb::module_& module) {
  module.def(
      "linear",
      [](const Array& x, const Array& weight, const MaybeArray& bias, bool relu,
         const std::optional<Precision>& precision) {
        return linear(x, weight, or_absent(bias), relu, precision.value_or(Precision()));
      },
      "x"_a, "weight"_a, "bias"_a.none(), "relu"_a, "precision"_a = nb::none());
  module.def(
      "linear_backward",
      [](const Array& grad, const MaybeArray& x, const MaybeArray& weight, const MaybeArray& output,
         std::array<bool, 3> wanted, const std::array<MaybeArray, 3>& so_far,
         const std::optional<Precision>& precision, bool is_transposed) {
        const auto slot = [&](int i) {
          return GradientSlot{wanted.at(i), or_absent(so_far.at(i)), is_transposed};
        };
        const LayerGradients result =
            linear_backward(grad, or_absent(x), or_absent(weight), or_absent(output), slot(0),
                            slot(1), slot(2), precision.value_or(Precision()));
        return std::tuple(or_none(result.input), or_none(result.weight), or_none(result.bias));
      },
      "grad"_a, "x"_a.none(), "weight"_a.none(), "output"_a.none(), "wanted"_a, "so_far"_a,
      "precision"_a = nb::none(), "is_transposed"_a = false);
}

void bind_conv(nb::module_& module) {
  nb::class_<ConvOptions>(module, "ConvOptions")
      .def(nb::init<Pair, Pair, Pair, int64_t>(), "stride"_a, "padding"_a, "dilation"_a,
           "groups"_a);
  module.def(
      "conv",
      [](const Array& x, const Array& weight, const ConvOptions& options, const MaybeArray& bias,
         bool relu, const std::optional<Precision>& precision) {
        return conv(x, weight, options, {.bias = or_absent(bias), .relu = relu},
                    precision.value_or(Precision()));
      },
      "x"_a, "weight"_a, "options"_a, "bias"_a = nb::none(), "relu"_a = false,
      "precision"_a = nb::none());
  module.def(
      "conv_input_gradient",
      [](const Array& grad, const Array& weight, const Dims& input_shape,
         const ConvOptions& options, const MaybeArray& addend,
         const std::optional<Precision>& precision) {
        return conv_input_gradient(grad, weight, input_shape, options,
                                   {.addend = or_absent(addend)}, precision.value_or(Precision()));
      },
      "grad"_a, "weight"_a, "input_shape"_a, "options"_a, "addend"_a = nb::none(),
      "precision"_a = nb::none());
  module.def(
      "conv_weight_gradient",
      [](const Array& x, const Array& grad, const Dims& weight_shape, const ConvOptions& options,
         const MaybeArray& addend, const std::optional<Precision>& precision) {
        return conv_weight_gradient(x, grad, weight_shape, options, {.addend = or_absent(addend)},
                                    precision.value_or(Precision()));
      },
      "x"_a, "grad"_a, "weight_shape"_a, "options"_a, "addend"_a = nb::none(),
      "precision"_a = nb::none());
}

void bind_lstm(nb::module_& module) {
  module.def(
      "lstm",
      [](const Array& projected, const Array& weight, const Array& hidden, const Array& cell,
         const std::optional<Precision>& precision) {
        const LstmResult result =
            lstm(projected, weight, hidden, cell, precision.value_or(Precision()));
        return std::pair(result.states, result.gates);
      },
      "projected"_a, "weight"_a, "hidden"_a, "cell"_a, "precision"_a = nb::none());
  module.def(
      "lstm_backward",
      [](const Array& grad, const Array& weight, const Array& gates,
         const std::optional<Precision>& precision) {
        const LstmGradients result =
            lstm_backward(grad, weight, gates, precision.value_or(Precision()));
        return std::tuple(result.projected, result.hidden, result.cell);
      },
      "grad"_a, "weight"_a, "gates"_a, "precision"_a = nb::none());
}

}  // namespace

void bind_layers(nb::module_& module) {
  bind_linear(module);
  bind_conv(module);
  bind_lstm(module);
}

}  // namespace pyneedle::bindings
