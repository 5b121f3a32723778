#include "bindings/bindings.hpp"
#include "bindings/tuples.hpp"
#include "kernels/norm/batch_norm.hpp"
#include "kernels/norm/group_norm.hpp"
#include "kernels/norm/layer_norm.hpp"
#include "kernels/pooling/pooling.hpp"
#include "kernels/reduce/reduce.hpp"
#include "kernels/softmax/cross_entropy.hpp"
#include "kernels/softmax/softmax.hpp"

namespace pyneedle::bindings {
namespace {

void bind_reductions(nb::module_& module) {
  nb::enum_<Reduction>(module, "Reduction")
      .value("sum", Reduction::sum)
      .value("mean", Reduction::mean)
      .value("max", Reduction::max)
      .value("min", Reduction::min)
      .value("sum_of_squares", Reduction::sum_of_squares);
  module.def("reduce", &reduce, "op"_a, "array"_a, "axes"_a, "keep_axes"_a, "dtype"_a = nb::none());
  module.def("sum_to", &sum_to, "array"_a, "shape"_a, "dtype"_a = nb::none());
  module.def("arg_extreme", &arg_extreme, "array"_a, "axis"_a, "largest"_a);
}

void bind_norm(nb::module_& module) {
  nb::class_<BatchNormOptions>(module, "BatchNormOptions")
      .def(nb::init<bool, double, double, bool, bool, bool>(), "training"_a, "momentum"_a, "eps"_a,
           "relu"_a, "biased"_a = false, "relu6"_a = false);
  module.def("batch_norm", returning_pair(batch_norm), "x"_a, "weight"_a, "bias"_a,
             "running_mean"_a, "running_variance"_a, "options"_a);
  module.def("batch_norm_backward", returning_triple(batch_norm_backward), "grad"_a, "x"_a,
             "weight"_a, "bias"_a, "statistics"_a, "options"_a);
  module.def("layer_norm", returning_pair(layer_norm), "x"_a, "weight"_a, "bias"_a, "eps"_a,
             "dtype"_a = nb::none());
  module.def(
      "layer_norm_backward",
      [](const Array& grad, const Array& x, const Array& weight, const Array& statistics,
         const MaybeArray& addend) {
        const auto result = layer_norm_backward(grad, x, weight, statistics, or_absent(addend));
        return std::tuple(result.input, result.weight, result.bias);
      },
      "grad"_a, "x"_a, "weight"_a, "statistics"_a, "addend"_a.none());
  module.def("rms_norm", returning_pair(rms_norm), "x"_a, "weight"_a, "eps"_a,
             "dtype"_a = nb::none());
  module.def(
      "rms_norm_backward",
      [](const Array& grad, const Array& x, const Array& weight, const Array& statistics,
         const MaybeArray& addend) {
        const auto result = rms_norm_backward(grad, x, weight, statistics, or_absent(addend));
        return std::pair(result.input, result.weight);
      },
      "grad"_a, "x"_a, "weight"_a, "statistics"_a, "addend"_a.none());
  module.def("group_norm", returning_pair(group_norm), "x"_a, "weight"_a, "bias"_a, "groups"_a,
             "eps"_a, "dtype"_a = nb::none());
  module.def("group_norm_backward", returning_triple(group_norm_backward), "grad"_a, "x"_a,
             "weight"_a, "statistics"_a, "groups"_a);
}

void bind_softmax(nb::module_& module) {
  module.def("softmax", &softmax, "x"_a, "axis"_a, "logarithm"_a, "dtype"_a = nb::none());
  module.def("softmax_backward", &softmax_backward, "grad"_a, "output"_a, "axis"_a, "logarithm"_a,
             "dtype"_a = nb::none());
  nb::enum_<LossReduction>(module, "LossReduction")
      .value("none", LossReduction::none)
      .value("sum", LossReduction::sum)
      .value("mean", LossReduction::mean);
  module.def(
      "cross_entropy",
      [](const Array& logits, const Array& target, std::optional<int64_t> ignored,
         const MaybeArray& weight, double smoothing, LossReduction reduction,
         std::optional<DType> dtype) {
        const auto result = cross_entropy(logits, target, ignored,
                                          {or_absent(weight), smoothing, reduction, dtype});
        return std::pair(result.loss, result.statistics);
      },
      "logits"_a, "target"_a, "ignored"_a.none(), "weight"_a.none(), "smoothing"_a, "reduction"_a,
      "dtype"_a = nb::none());
  module.def(
      "cross_entropy_divisor",
      [](const Array& logits, const Array& target, std::optional<int64_t> ignored,
         const MaybeArray& weight, LossReduction reduction) {
        return cross_entropy_divisor(logits, target, ignored, {or_absent(weight), 0, reduction});
      },
      "logits"_a, "target"_a, "ignored"_a.none(), "weight"_a.none(), "reduction"_a);
  module.def(
      "cross_entropy_backward",
      [](const Array& grad, const Array& logits, const Array& target, const Array& statistics,
         std::optional<int64_t> ignored, const MaybeArray& weight, double smoothing,
         LossReduction reduction) {
        return cross_entropy_backward(grad, logits, target, statistics, ignored,
                                      {or_absent(weight), smoothing, reduction});
      },
      "grad"_a, "logits"_a, "target"_a, "statistics"_a, "ignored"_a.none(), "weight"_a.none(),
      "smoothing"_a, "reduction"_a);
}

void bind_pooling(nb::module_& module) {
  nb::class_<PoolOptions>(module, "PoolOptions")
      .def(nb::init<Pair, Pair, Pair, bool>(), "size"_a, "stride"_a, "padding"_a, "adaptive"_a)
      .def_ro("size", &PoolOptions::size)
      .def_ro("stride", &PoolOptions::stride)
      .def_ro("padding", &PoolOptions::padding);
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

}  // namespace

void bind_rows(nb::module_& module) {
  bind_reductions(module);
  bind_norm(module);
  bind_softmax(module);
  bind_pooling(module);
}

}  // namespace pyneedle::bindings
