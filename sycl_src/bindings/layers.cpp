#include "bindings/bindings.hpp"
#include "kernels/attention/attention.hpp"
#include "kernels/conv/conv.hpp"
#include "kernels/gemm/linear.hpp"
#include "kernels/norm/batch_norm.hpp"
#include "kernels/norm/layer_norm.hpp"
#include "kernels/pooling/pooling.hpp"
#include "kernels/rnn/lstm.hpp"
#include "kernels/softmax/cross_entropy.hpp"
#include "kernels/softmax/softmax.hpp"

namespace pyneedle::bindings {
namespace {

/// Wraps a function that returns a struct of two arrays, so that Python gets a tuple.
template <typename Result, typename... Arguments>
auto returning_pair(Result (*function)(Arguments...)) {
  return [function](Arguments... arguments) {
    const auto [first, second] = function(arguments...);
    return std::pair(first, second);
  };
}

/// The same for three.
template <typename Result, typename... Arguments>
auto returning_triple(Result (*function)(Arguments...)) {
  return [function](Arguments... arguments) {
    const auto [first, second, third] = function(arguments...);
    return std::tuple(first, second, third);
  };
}

void bind_linear(nb::module_& module) {
  module.def(
      "linear",
      [](const Array& x, const Array& weight, const MaybeArray& bias, bool relu) {
        return linear(x, weight, or_absent(bias), relu);
      },
      "x"_a, "weight"_a, "bias"_a.none(), "relu"_a);
  module.def(
      "linear_backward",
      [](const Array& grad, const MaybeArray& x, const MaybeArray& weight, const MaybeArray& output,
         std::array<bool, 3> wanted, const std::array<MaybeArray, 3>& so_far) {
        const auto slot = [&](int i) {
          return GradientSlot{wanted.at(i), or_absent(so_far.at(i))};
        };
        const LayerGradients result = linear_backward(grad, or_absent(x), or_absent(weight),
                                                      or_absent(output), slot(0), slot(1), slot(2));
        return std::tuple(or_none(result.input), or_none(result.weight), or_none(result.bias));
      },
      "grad"_a, "x"_a.none(), "weight"_a.none(), "output"_a.none(), "wanted"_a, "so_far"_a);
}

void bind_conv(nb::module_& module) {
  nb::class_<ConvOptions>(module, "ConvOptions")
      .def(nb::init<Pair, Pair, Pair, int64_t>(), "stride"_a, "padding"_a, "dilation"_a,
           "groups"_a);
  module.def(
      "conv",
      [](const Array& x, const Array& weight, const ConvOptions& options, const MaybeArray& bias,
         bool relu) { return conv(x, weight, options, {.bias = or_absent(bias), .relu = relu}); },
      "x"_a, "weight"_a, "options"_a, "bias"_a = nb::none(), "relu"_a = false);
  module.def(
      "conv_input_gradient",
      [](const Array& grad, const Array& weight, const Dims& input_shape,
         const ConvOptions& options, const MaybeArray& addend) {
        return conv_input_gradient(grad, weight, input_shape, options,
                                   {.addend = or_absent(addend)});
      },
      "grad"_a, "weight"_a, "input_shape"_a, "options"_a, "addend"_a = nb::none());
  module.def(
      "conv_weight_gradient",
      [](const Array& x, const Array& grad, const Dims& weight_shape, const ConvOptions& options,
         const MaybeArray& addend) {
        return conv_weight_gradient(x, grad, weight_shape, options, {.addend = or_absent(addend)});
      },
      "x"_a, "grad"_a, "weight_shape"_a, "options"_a, "addend"_a = nb::none());
}

void bind_norm(nb::module_& module) {
  nb::class_<BatchNormOptions>(module, "BatchNormOptions")
      .def(nb::init<bool, double, double, bool, bool>(), "training"_a, "momentum"_a, "eps"_a,
           "relu"_a, "biased"_a = false);
  module.def("batch_norm", returning_pair(batch_norm), "x"_a, "weight"_a, "bias"_a,
             "running_mean"_a, "running_variance"_a, "options"_a);
  module.def("batch_norm_backward", returning_triple(batch_norm_backward), "grad"_a, "x"_a,
             "weight"_a, "bias"_a, "statistics"_a, "options"_a);
  module.def("layer_norm", returning_pair(layer_norm), "x"_a, "weight"_a, "bias"_a, "eps"_a);
  module.def(
      "layer_norm_backward",
      [](const Array& grad, const Array& x, const Array& weight, const Array& statistics,
         const MaybeArray& addend) {
        const auto result = layer_norm_backward(grad, x, weight, statistics, or_absent(addend));
        return std::tuple(result.input, result.weight, result.bias);
      },
      "grad"_a, "x"_a, "weight"_a, "statistics"_a, "addend"_a.none());
}

void bind_softmax(nb::module_& module) {
  module.def("softmax", &softmax, "x"_a, "axis"_a, "logarithm"_a);
  module.def("softmax_backward", &softmax_backward, "grad"_a, "output"_a, "axis"_a, "logarithm"_a);
  module.def("cross_entropy", returning_pair(cross_entropy), "logits"_a, "labels"_a,
             "ignored"_a.none());
  module.def("cross_entropy_backward", &cross_entropy_backward, "grad"_a, "logits"_a, "labels"_a,
             "statistics"_a, "ignored"_a.none());
}

void bind_pooling(nb::module_& module) {
  nb::class_<PoolOptions>(module, "PoolOptions")
      .def(nb::init<Pair, Pair, Pair, bool>(), "size"_a, "stride"_a, "padding"_a, "adaptive"_a);
  module.def("max_pool", returning_pair(max_pool), "x"_a, "options"_a);
  module.def("average_pool", &average_pool, "x"_a, "options"_a);
  module.def(
      "pool_backward",
      [](const Array& grad, const MaybeArray& winners, const Dims& input_shape,
         const PoolOptions& options) {
        return pool_backward(grad, or_absent(winners), input_shape, options);
      },
      "grad"_a, "winners"_a.none(), "input_shape"_a, "options"_a);
}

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
  module.def("lstm", returning_pair(lstm), "projected"_a, "weight"_a, "hidden"_a, "cell"_a);
  module.def("lstm_backward", returning_triple(lstm_backward), "grad"_a, "weight"_a, "gates"_a);
}

}  // namespace

void bind_layers(nb::module_& module) {
  bind_linear(module);
  bind_conv(module);
  bind_norm(module);
  bind_softmax(module);
  bind_pooling(module);
  bind_attention(module);
  bind_lstm(module);
}

}  // namespace pyneedle::bindings
