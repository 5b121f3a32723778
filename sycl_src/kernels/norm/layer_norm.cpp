#include "kernels/norm/layer_norm.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/rows.hpp"
#include "kernels/common/team_columns.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/norm/moments.hpp"
#include "kernels/reduce/reduce.hpp"

namespace pyneedle {
namespace {

constexpr int64_t kStatistics = 3;
// Each task of backward keeps two rows of sums, which should be small beside its share.
constexpr int64_t kLeastBackwardRows = 16;
// It adds its rows one after another, which drifts if they are many.
constexpr int64_t kMostBackwardRows = 256;

/// Layer norm or RMS norm.
struct Variant {
  const char* name;
  const Kernel* forward;
  const Kernel* backward;
  /// Whether it subtracts the mean and adds a bias.
  bool centres;
};

struct Settings {
  RowSplit split;
  bool centres;
  double eps;
};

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
    const bool centres = settings.centres;
    submit_rows<T>(submission, settings.split, [=](const auto& row) {
      const int64_t at = row.start();
      const Moments<T> moments = moments_of(row, x + at, centres, count, eps);
      row.as_leader([&](int64_t index, int64_t /*start*/) { statistics[index] = moments; });
      row.write(out + at, [&](auto lanes) {
        const auto scaled = moments.normalize(lanes.load(x + at)) * lanes.load(weight);
        return centres ? scaled + lanes.load(bias) : scaled;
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
  bool centres;

  template <typename Row>
  PYNEEDLE_INLINE void operator()(const Row& row) const {
    using V = typename Row::V;
    const int64_t at = row.start();
    const Moments<T> moments = statistics[row.index()];
    const auto weighted = [&](auto lanes) { return lanes.load(grad + at) * lanes.load(weight); };
    const auto normalized = [&](auto lanes) { return moments.normalize(lanes.load(x + at)); };
    const auto [total, along] =
        row.sums(weighted, [&](auto lanes) { return weighted(lanes) * normalized(lanes); });
    const T level = centres ? total / count : 0;
    const T slope = along / count;

    row.write(out + at, [&](auto lanes) {
      const V g = lanes.load(grad + at);
      const V normal = normalized(lanes);
      V value = ((g * lanes.load(weight)) - level - (normal * slope)) * moments.scale;
      if (addend != nullptr) value += lanes.load(addend + at);
      if constexpr (Row::kHasOneOwner) {
        T* const sums = partials + ((centres ? 2 : 1) * row.task() * split.columns);
        const bool is_first = row.index() == row.task() * split.task_rows;
        const auto gather = [&](T* sum, V term) {
          lanes.store(sum, is_first ? term : term + lanes.load(sum));
        };
        gather(sums, g * normal);
        if (centres) gather(sums + split.columns, g);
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
      const auto g = block.load(grad, row);
      sums.first += g * statistics[row].normalize(block.load(x, row));
      sums.second += g;
    });
    return sums;
  }

  template <typename Lanes, typename V>
  PYNEEDLE_INLINE void finish(const Lanes& lanes, ColumnSums<V> sums) const {
    lanes.store(weight_grad, sums.first);
    if (bias_grad != nullptr) lanes.store(bias_grad, sums.second);
  }
};

void submit_backward(const Submission& submission) {
  const auto& settings = submission.params<Settings>();
  const RowSplit& split = settings.split;
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const auto operand = [&](int index) { return submission.data<T>(index); };
    const auto* statistics = submission.data<Moments<T>>(3);
    submit_rows<T>(
        submission, split,
        Backward<T>{operand(0), operand(1), operand(2), statistics, operand(4), operand(5),
                    operand(6), split, static_cast<T>(split.columns), settings.centres});
    if (!submission.on_gpu_schedule()) return;
    submit_team_columns<T>(
        submission, split.rows, split.columns,
        ParameterGradients<T>{{}, operand(0), operand(1), statistics, operand(6), operand(7)},
        kSummarize | kFinish);
  });
}

const Kernel kLayerNorm{"layer_norm", submit_forward};
const Kernel kLayerNormBackward{"layer_norm_backward", submit_backward};
const Kernel kRmsNorm{"rms_norm", submit_forward};
const Kernel kRmsNormBackward{"rms_norm_backward", submit_backward};

const Variant kLayer{"LayerNorm", &kLayerNorm, &kLayerNormBackward, true};
const Variant kRms{"RMSNorm", &kRmsNorm, &kRmsNormBackward, false};

int64_t count_rows(const Variant& variant, const Array& x, const Array& weight) {
  const int leading = x.rank() - weight.rank();
  if (leading < 0 ||
      !std::equal(weight.shape().begin(), weight.shape().end(), x.shape().begin() + leading)) {
    fail(variant.name, " over ", weight.shape(), " cannot take an input of shape ", x.shape(),
         ": its last axes must match");
  }
  return x.shape().first(leading).product();
}

LayerNormResult forward(const Variant& variant, const Array& x, const Array& weight,
                        const Array& bias, double eps) {
  const DType dtype = float_dtype(variant.name, {&x, &weight, &bias});
  const RowSplit split(count_rows(variant, x, weight), weight.size());
  require_shape("LayerNorm's bias", bias, weight.shape());
  if (!(eps >= 0)) fail(variant.name, "'s eps must not be negative, but is ", eps);
  LayerNormResult result{Array::empty(x.device(), x.shape(), dtype),
                         Array::empty(x.device(), {split.rows, kStatistics}, dtype)};
  launch({.kernel = variant.forward,
          .params = Params(Settings{split, variant.centres, eps}),
          .operands = {reads(contiguous(x, dtype)), reads(contiguous(weight, dtype)),
                       reads(contiguous(bias, dtype)), writes(result.output),
                       writes(result.statistics)}});
  return result;
}

LayerGradients backward(const Variant& variant, const Array& grad, const Array& x,
                        const Array& weight, const Array& statistics, const Array& addend) {
  const DType dtype = float_dtype(variant.name, {&grad, &x, &weight, &statistics, &addend});
  const RowSplit split(count_rows(variant, x, weight), weight.size(), kLeastBackwardRows,
                       kMostBackwardRows);
  require_shape("the gradient of a norm's output", grad, x.shape());
  require_shape("the gradient of a norm's input", addend, x.shape());
  require_shape("a norm's statistics", statistics, {split.rows, kStatistics});
  const Array for_input = Array::empty(x.device(), x.shape(), dtype);
  const auto read = [&](const Array& array) { return reads(contiguous(array, dtype)); };
  Launch record{.kernel = variant.backward,
                .params = Params(Settings{split, variant.centres, 0}),
                .operands = {read(grad), read(x), read(weight), read(statistics), read(addend),
                             writes(for_input)}};
  if (x.device().info().schedule == Schedule::gpu) {
    const auto parameter = [&] { return Array::empty(x.device(), weight.shape(), dtype); };
    LayerGradients result{for_input, parameter(), variant.centres ? parameter() : Array()};
    record.operands.insert(record.operands.end(), {writes(result.weight), writes(result.bias)});
    record.scratch = TeamColumnSplit(split.rows, split.columns, dtype).scratch();
    launch(std::move(record));
    return result;
  }
  const Array partials =
      Array::empty(x.device(), {split.tasks(), variant.centres ? 2 : 1, split.columns}, dtype);
  record.operands.push_back(writes(partials));
  launch(std::move(record));
  const auto total = [&](int64_t which) {
    return reshape(reduce(Reduction::sum, partials.slice(1, which, 1), {0}, false), weight.shape());
  };
  return {for_input, total(0), variant.centres ? total(1) : Array()};
}

}  // namespace

LayerNormResult layer_norm(const Array& x, const Array& weight, const Array& bias, double eps) {
  return forward(kLayer, x, weight, bias, eps);
}

LayerGradients layer_norm_backward(const Array& grad, const Array& x, const Array& weight,
                                   const Array& statistics, const Array& addend) {
  return backward(kLayer, grad, x, weight, statistics, addend);
}

LayerNormResult rms_norm(const Array& x, const Array& weight, double eps) {
  return forward(kRms, x, weight, {}, eps);
}

LayerGradients rms_norm_backward(const Array& grad, const Array& x, const Array& weight,
                                 const Array& statistics, const Array& addend) {
  return backward(kRms, grad, x, weight, statistics, addend);
}

}  // namespace pyneedle
