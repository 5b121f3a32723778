#include "kernels/norm/layer_norm.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/rows.hpp"
#include "kernels/common/team_columns.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/reduce/reduce.hpp"

namespace pyneedle {
namespace {

constexpr int64_t kStatistics = 3;
// Each task of backward keeps two rows of sums, which should be small beside its share.
constexpr int64_t kLeastBackwardRows = 16;
// It adds its rows one after another, which drifts if they are many.
constexpr int64_t kMostBackwardRows = 256;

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

  template <typename V>
  [[nodiscard]] PYNEEDLE_INLINE V normalize(V x) const {
    return (x - mean - correction) * scale;
  }
};

template <typename T, typename Row>
PYNEEDLE_INLINE Moments<T> moments_of(const Row& row, const T* x, T count, T eps) {
  Moments<T> moments;
  const auto centred = [&](auto lanes) { return moments.normalize(lanes.load(x)); };
  moments.mean = row.sum(centred) / count;
  moments.correction = row.sum(centred) / count;
  const T squares = row.sum([&](auto lanes) {
    const auto deviation = centred(lanes);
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
    submit_rows<T>(submission, settings.split, [=](const auto& row) {
      const int64_t at = row.index() * columns;
      const Moments<T> moments = moments_of(row, x + at, count, eps);
      if (row.leads()) statistics[row.index()] = moments;
      row.write(out + at, [&](auto lanes) {
        return (moments.normalize(lanes.load(x + at)) * lanes.load(weight)) + lanes.load(bias);
      });
    });
  });
}

template <typename T>
struct Backward {
  const T* grad;
  const T* x;
  const T* weight;
  const Moments<T>* statistics;
  const T* addend;
  T* out;
  /// CPU schedule: for each task, its rows' share of the weight's gradient, and then of the bias's.
  T* partials;
  RowSplit split;
  T count;

  template <typename Row>
  PYNEEDLE_INLINE void operator()(const Row& row) const {
    using V = typename Row::V;
    const int64_t at = row.index() * split.columns;
    const Moments<T> moments = statistics[row.index()];
    const auto weighted = [&](auto lanes) { return lanes.load(grad + at) * lanes.load(weight); };
    const auto normalized = [&](auto lanes) { return moments.normalize(lanes.load(x + at)); };
    const T level = row.sum(weighted) / count;
    const T slope =
        row.sum([&](auto lanes) { return weighted(lanes) * normalized(lanes); }) / count;

    row.write(out + at, [&](auto lanes) {
      const V g = lanes.load(grad + at);
      const V normal = normalized(lanes);
      V value = ((g * lanes.load(weight)) - level - (normal * slope)) * moments.scale;
      if (addend != nullptr) value += lanes.load(addend + at);
      if constexpr (Row::kHasOneOwner) {
        T* const sums = partials + (2 * row.task * split.columns);
        const bool is_first = row.index() == row.task * split.task_rows;
        const auto gather = [&](T* sum, V term) {
          lanes.store(sum, is_first ? term : term + lanes.load(sum));
        };
        gather(sums, g * normal);
        gather(sums + split.columns, g);
      }
      return value;
    });
  }
};

/// GPU schedule: the gradients of the weight and the bias, as sums down the columns.
template <typename T>
struct ParameterGradients : AddsColumnSums {
  const T* grad;
  const T* x;
  const Moments<T>* statistics;
  T* weight_grad;
  T* bias_grad;

  template <typename Block>
  [[nodiscard]] PYNEEDLE_INLINE auto summarize(const Block& block) const {
    ColumnSums<typename Block::V> sums;
    block.for_each([&](int64_t row) {
      const int64_t at = row * block.columns;
      const auto g = block.lanes.load(grad + at);
      sums.first += g * statistics[row].normalize(block.lanes.load(x + at));
      sums.second += g;
    });
    return sums;
  }

  template <typename Lanes, typename V>
  PYNEEDLE_INLINE void finish(const Lanes& lanes, ColumnSums<V> sums) const {
    lanes.store(weight_grad, sums.first);
    lanes.store(bias_grad, sums.second);
  }
};

void submit_backward(const Submission& submission) {
  const auto& split = submission.params<RowSplit>();
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const auto operand = [&](int index) { return submission.data<T>(index); };
    const auto* statistics = submission.data<Moments<T>>(3);
    submit_rows<T>(submission, split,
                   Backward<T>{operand(0), operand(1), operand(2), statistics, operand(4),
                               operand(5), operand(6), split, static_cast<T>(split.columns)});
    if (!submission.on_gpu_schedule()) return;
    submit_team_columns<T>(
        submission, split.rows, split.columns,
        ParameterGradients<T>{{}, operand(0), operand(1), statistics, operand(6), operand(7)},
        kSummarize | kFinish);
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
  const RowSplit split(count_rows(x, weight), weight.size(), kLeastBackwardRows, kMostBackwardRows);
  require_shape("the gradient of LayerNorm's output", grad, x.shape());
  require_shape("the gradient of LayerNorm's input", addend, x.shape());
  require_shape("LayerNorm's statistics", statistics, {split.rows, kStatistics});
  const Array for_input = Array::empty(x.device(), x.shape(), dtype);
  const auto read = [&](const Array& array) { return reads(contiguous(array, dtype)); };
  Launch record{.kernel = &kLayerNormBackward,
                .params = Params(split),
                .operands = {read(grad), read(x), read(weight), read(statistics), read(addend),
                             writes(for_input)}};
  if (x.device().info().schedule == Schedule::gpu) {
    LayerGradients result{for_input, Array::empty(x.device(), weight.shape(), dtype),
                          Array::empty(x.device(), weight.shape(), dtype)};
    record.operands.insert(record.operands.end(), {writes(result.weight), writes(result.bias)});
    record.scratch = TeamColumnSplit(split.rows, split.columns, dtype).scratch();
    launch(std::move(record));
    return result;
  }
  const Array partials = Array::empty(x.device(), {split.tasks(), 2, split.columns}, dtype);
  record.operands.push_back(writes(partials));
  launch(std::move(record));
  const auto total = [&](int64_t which) {
    return reshape(reduce(Reduction::sum, partials.slice(1, which, 1), {0}, false), weight.shape());
  };
  return {for_input, total(0), total(1)};
}

}  // namespace pyneedle
