#include "kernels/softmax/softmax.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/exponential.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/softmax/axis.hpp"

namespace pyneedle {
namespace {

struct Settings {
  AxisLayout layout;
  bool logarithm;
};

template <typename T, typename Row>
PYNEEDLE_INLINE void forward_row(const Row& row, const T* x, T* out, bool logarithm) {
  using V = typename Row::V;
  // A NaN may be missed here: it reaches every result through the sum.
  const auto higher = [](auto a, auto b) { return a > b ? a : b; };
  const auto top = row.fold(-simd::kInfinity<T>, higher, [&](auto lanes) { return lanes.load(x); });
  const auto shifted = [&](auto lanes) -> V { return lanes.load(x) - row.at(lanes, top); };
  // A CPU keeps the weights in `out`. A GPU works them out again, which is cheaper than a store.
  const auto total = row.sum([&](auto lanes) {
    const V weight = simd::bounded_exp(shifted(lanes));
    if (Row::kHasOneOwner && !logarithm) lanes.store(out, weight);
    return weight;
  });
  const auto last = row.map([&](auto sum) { return logarithm ? log_of(sum) : T(1) / sum; }, total);
  row.write(out, [&](auto lanes) {
    if (logarithm) return shifted(lanes) - row.at(lanes, last);
    return (Row::kHasOneOwner ? lanes.load(out) : simd::bounded_exp(shifted(lanes))) *
           row.at(lanes, last);
  });
}

template <typename T, typename Row>
PYNEEDLE_INLINE void backward_row(const Row& row, const T* grad, const T* output, T* out,
                                  bool logarithm) {
  using V = typename Row::V;
  const auto total = row.sum([&](auto lanes) {
    const V g = lanes.load(grad);
    return logarithm ? g : g * lanes.load(output);
  });
  row.write(out, [&](auto lanes) {
    const V g = lanes.load(grad);
    const V y = lanes.load(output);
    const V sum = row.at(lanes, total);
    return logarithm ? g - (simd::bounded_exp(y) * sum) : y * (g - sum);
  });
}

/// Operands: the result, the input or the forward output, and in backward the gradient.
void submit_softmax(const Submission& submission) {
  const Settings settings = submission.params<Settings>();
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    T* out = submission.data<T>(0);
    const T* values = submission.data<T>(1);
    const T* grad = submission.data<T>(2);
    submit_along<T>(submission, settings.layout, [=](const auto& row) {
      const int64_t at = row.start();
      if (grad == nullptr) {
        forward_row(row, values + at, out + at, settings.logarithm);
      } else {
        backward_row(row, grad + at, values + at, out + at, settings.logarithm);
      }
    });
  });
}

const Kernel kSoftmax{"softmax", submit_softmax};
const Kernel kSoftmaxBackward{"softmax_backward", submit_softmax};

Array launch_softmax(const Kernel& kernel, const Array& values, const Array& grad, int64_t axis,
                     bool logarithm) {
  const DType dtype = float_dtype("softmax", {&values, &grad});
  const int along = normalize_axis(axis, values.rank());
  Dims order = values.order();
  const AxisLayout layout = AxisLayout::choose(values, along, order);
  Array result = Array::empty_in_order(values.device(), values.shape(), dtype, order);
  launch({.kernel = &kernel,
          .params = Params(Settings{layout, logarithm}),
          .operands = {writes(result), reads(dense(values, dtype, order)),
                       reads(dense(grad, dtype, order))}});
  return result;
}

}  // namespace

Array softmax(const Array& x, int64_t axis, bool logarithm) {
  return launch_softmax(kSoftmax, x, {}, axis, logarithm);
}

Array softmax_backward(const Array& grad, const Array& output, int64_t axis, bool logarithm) {
  require_shape("the gradient of softmax", grad, output.shape());
  return launch_softmax(kSoftmaxBackward, output, grad, axis, logarithm);
}

}  // namespace pyneedle
