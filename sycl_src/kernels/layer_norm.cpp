#include "kernels/layer_norm.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/rows.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/reduce.hpp"

namespace pyneedle {
namespace {

constexpr int64_t kStatistics = 3;
// Each task of backward keeps two rows of sums, which should be small beside its share.
constexpr int64_t kLeastBackwardRows = 16;

struct Settings {
  RowSplit split;
  double eps;
};

template <typename T>
struct Moments {
  T mean = 0;
  /// Kept apart from the mean, whose last digit may be as large as the spread.
  T correction = 0;
  T scale = 1;

  [[nodiscard]] PYNEEDLE_INLINE simd::Vec<T> normalize(const T* x, int64_t lanes) const {
    return (simd::load(x, lanes) - mean - correction) * scale;
  }
};

template <typename T>
PYNEEDLE_INLINE Moments<T> moments_of(const T* x, int64_t columns, T count, T eps) {
  Moments<T> moments;
  const auto centred = [&](int64_t i, int64_t lanes) { return moments.normalize(x + i, lanes); };
  moments.mean = row_sum<T>(columns, centred) / count;
  moments.correction = row_sum<T>(columns, centred) / count;
  const T squares = row_sum<T>(columns, [&](int64_t i, int64_t lanes) {
    const simd::Vec<T> deviation = centred(i, lanes);
    return deviation * deviation;
  });
  moments.scale = 1 / sycl::sqrt((squares / count) + eps);
  return moments;
}

void submit_forward(const Submission& submission) {
  const auto& settings = submission.params<Settings>();
  const int64_t columns = settings.split.columns;
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const T* x = submission.data<T>(0);
    const T* weight = submission.data<T>(1);
    const T* bias = submission.data<T>(2);
    T* out = submission.data<T>(3);
    auto* statistics = submission.data<Moments<T>>(4);
    const auto count = static_cast<T>(columns);
    const auto eps = static_cast<T>(settings.eps);
    submit_rows(submission, settings.split, [=](int64_t row, int64_t /*task*/) {
      const int64_t at = row * columns;
      const Moments<T> moments = moments_of(x + at, columns, count, eps);
      statistics[row] = moments;
      for_each_vector<T>(0, columns, [&](int64_t i, int64_t lanes) {
        const auto scaled = moments.normalize(x + at + i, lanes) * simd::load(weight + i, lanes);
        simd::store(out + at + i, scaled + simd::load(bias + i, lanes), lanes);
      });
    });
  });
}

template <typename T>
struct Backward {
  using V = simd::Vec<T>;

  const T* grad;
  const T* x;
  const T* weight;
  const Moments<T>* statistics;
  const T* addend;
  T* out;
  /// For each task, its rows' share of the weight's gradient, and then of the bias's.
  T* partials;
  RowSplit split;
  T count;

  PYNEEDLE_INLINE void operator()(int64_t row, int64_t task) const {
    const int64_t columns = split.columns;
    const int64_t at = row * columns;
    const Moments<T> moments = statistics[row];
    const auto weighted = [&](int64_t i, int64_t lanes) {
      return simd::load(grad + at + i, lanes) * simd::load(weight + i, lanes);
    };
    const T level = row_sum<T>(columns, weighted) / count;
    const T slope = row_sum<T>(columns,
                               [&](int64_t i, int64_t lanes) {
                                 return weighted(i, lanes) * moments.normalize(x + at + i, lanes);
                               }) /
                    T(columns);

    T* const sums = partials + (2 * task * columns);
    const bool is_first = row == task * split.task_rows;
    for_each_vector<T>(0, columns, [&](int64_t i, int64_t lanes) {
      const V g = simd::load(grad + at + i, lanes);
      const V normal = moments.normalize(x + at + i, lanes);
      V value = (weighted(i, lanes) - level - (normal * slope)) * moments.scale;
      if (addend != nullptr) value += simd::load(addend + at + i, lanes);
      simd::store(out + at + i, value, lanes);
      const auto gather = [&](T* sum, V term) {
        simd::store(sum, is_first ? term : term + simd::load(sum, lanes), lanes);
      };
      gather(sums + i, g * normal);
      gather(sums + columns + i, g);
    });
  }
};

void submit_backward(const Submission& submission) {
  const auto& split = submission.params<RowSplit>();
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const auto operand = [&](int index) { return submission.data<T>(index); };
    submit_rows(
        submission, split,
        Backward<T>{operand(0), operand(1), operand(2), submission.data<Moments<T>>(3), operand(4),
                    operand(5), operand(6), split, static_cast<T>(split.columns)});
  });
}

const Kernel kLayerNorm{"layer_norm", submit_forward};
const Kernel kLayerNormBackward{"layer_norm_backward", submit_backward};

int64_t count_rows(const Array& x, const Array& weight) {
  const int leading = x.rank() - weight.rank();
  if (leading < 0 ||
      !std::equal(weight.shape().begin(), weight.shape().end(), x.shape().begin() + leading)) {
    fail("LayerNorm over ", weight.shape(), " cannot take an input of shape ", x.shape(),
         ": its last axes must match");
  }
  return x.shape().first(leading).product();
}

}  // namespace

LayerNormResult layer_norm(const Array& x, const Array& weight, const Array& bias, double eps) {
  const DType dtype = float_dtype("LayerNorm", {&x, &weight, &bias});
  const RowSplit split(count_rows(x, weight), weight.size());
  require_shape("LayerNorm's bias", bias, weight.shape());
  if (!(eps >= 0)) fail("LayerNorm's eps must not be negative, but is ", eps);
  LayerNormResult result{Array::empty(x.device(), x.shape(), dtype),
                         Array::empty(x.device(), {split.rows, kStatistics}, dtype)};
  launch({.kernel = &kLayerNorm,
          .params = Params(Settings{split, eps}),
          .operands = {reads(contiguous(x, dtype)), reads(contiguous(weight, dtype)),
                       reads(contiguous(bias, dtype)), writes(result.output),
                       writes(result.statistics)}});
  return result;
}

LayerGradients layer_norm_backward(const Array& grad, const Array& x, const Array& weight,
                                   const Array& statistics, const Array& addend) {
  const DType dtype = float_dtype("LayerNorm", {&grad, &x, &weight, &statistics, &addend});
  const RowSplit split(count_rows(x, weight), weight.size(), kLeastBackwardRows);
  require_shape("the gradient of LayerNorm's output", grad, x.shape());
  require_shape("the gradient of LayerNorm's input", addend, x.shape());
  require_shape("LayerNorm's statistics", statistics, {split.rows, kStatistics});
  const Array for_input = Array::empty(x.device(), x.shape(), dtype);
  const Array partials = Array::empty(x.device(), {split.tasks(), 2, split.columns}, dtype);
  const auto read = [&](const Array& array) { return reads(contiguous(array, dtype)); };
  launch({.kernel = &kLayerNormBackward,
          .params = Params(split),
          .operands = {read(grad), read(x), read(weight), read(statistics), read(addend),
                       writes(for_input), writes(partials)}});
  const auto total = [&](int64_t which) {
    return reshape(reduce(Reduction::sum, partials.slice(1, which, 1), {0}, false), weight.shape());
  };
  return {for_input, total(0), total(1)};
}

}  // namespace pyneedle
