#include "kernels/softmax.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/exponential.hpp"
#include "kernels/common/rows.hpp"
#include "kernels/elementwise.hpp"

namespace pyneedle {
namespace {

struct Settings {
  RowSplit split;
  bool logarithm;
};

template <typename T>
PYNEEDLE_INLINE void forward_row(const T* x, T* out, int64_t columns, bool logarithm) {
  using V = simd::Vec<T>;
  // A NaN may be missed here: it reaches every result through the sum.
  const auto higher = [](auto a, auto b) { return a > b ? a : b; };
  V largest = -simd::kInfinity<T>;
  for_each_vector<T>(0, columns, [&](int64_t i, int64_t lanes) {
    largest = higher(largest, padded<T>(simd::load(x + i, lanes), lanes, -simd::kInfinity<T>));
  });
  const T top = simd::fold<T, simd::kLanes<T>>(largest, higher);
  const T total = row_sum<T>(columns, [&](int64_t i, int64_t lanes) {
    const V shifted = simd::load(x + i, lanes) - top;
    const V weight = simd::bounded_exp(shifted);
    simd::store(out + i, logarithm ? shifted : weight, lanes);
    return weight;
  });
  const T last = logarithm ? sycl::log(total) : 1 / total;
  for_each_vector<T>(0, columns, [&](int64_t i, int64_t lanes) {
    const V value = simd::load(out + i, lanes);
    simd::store(out + i, logarithm ? value - last : value * last, lanes);
  });
}

template <typename T>
PYNEEDLE_INLINE void backward_row(const T* grad, const T* output, T* out, int64_t columns,
                                  bool logarithm) {
  using V = simd::Vec<T>;
  const T total = row_sum<T>(columns, [&](int64_t i, int64_t lanes) {
    const V g = simd::load(grad + i, lanes);
    return logarithm ? g : g * simd::load(output + i, lanes);
  });
  for_each_vector<T>(0, columns, [&](int64_t i, int64_t lanes) {
    const V g = simd::load(grad + i, lanes);
    const V y = simd::load(output + i, lanes);
    simd::store(out + i, logarithm ? g - (simd::bounded_exp(y) * total) : y * (g - total), lanes);
  });
}

/// Operands: the result, the input or the forward output, and in backward the gradient.
void submit_softmax(const Submission& submission) {
  const Settings settings = submission.params<Settings>();
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    T* out = submission.data<T>(0);
    const T* values = submission.data<T>(1);
    const T* grad = submission.data<T>(2);
    submit_rows(submission, settings.split, [=](int64_t row, int64_t /*task*/) {
      const int64_t columns = settings.split.columns;
      const int64_t at = row * columns;
      if (grad == nullptr) {
        forward_row(values + at, out + at, columns, settings.logarithm);
      } else {
        backward_row(grad + at, values + at, out + at, columns, settings.logarithm);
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
  const Dims order = with_innermost(values.order(), along);
  const int64_t columns = values.extent(along);
  Array result = Array::empty_in_order(values.device(), values.shape(), dtype, order);
  launch({.kernel = &kernel,
          .params = Params(Settings{{values.size() / larger(columns, 1), columns}, logarithm}),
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
