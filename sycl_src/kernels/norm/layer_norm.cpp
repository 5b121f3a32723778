#include "kernels/norm/layer_norm.hpp"

#include "kernels/common/activations.hpp"
#include "kernels/common/dispatch.hpp"
#include "kernels/common/rows.hpp"
#include "kernels/common/team_columns.hpp"
#include "kernels/elementwise/chained_rows.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/norm/moments.hpp"
#include "launch/slicing.hpp"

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

/// Calls `body.template operator()<Inputs, Outputs>()`, with the storage of the norm's input and of
/// its output, and of their gradients. Under autocast, a float32 input leads to a bfloat16 product.
template <typename Body>
void dispatch_sides(const Submission& submission, std::initializer_list<int> inputs, int output,
                    const Body& body) {
  if (!submission.on_gpu_schedule() && submission.array(output).dtype() == DType::bfloat16) {
    if (all_have(submission, inputs, DType::float32)) {
      return body.template operator()<PlainStorage<float>, BrainStorage>();
    }
    if (all_have(submission, inputs, DType::bfloat16)) {
      return body.template operator()<BrainStorage, BrainStorage>();
    }
  }
  dispatch_storage(submission, submission.array(output).dtype(),
                   [&]<typename Storage>() { body.template operator()<Storage, Storage>(); });
}

template <typename Inputs, typename Outputs>
struct Forward {
  using T = typename Inputs::Real;

  typename Inputs::In x;
  const T* weight;
  const T* bias;
  typename Outputs::Out out;
  Moments<T>* statistics;
  T count;
  T eps;
  bool centres;

  static Forward of(const Submission& submission) {
    const auto& settings = submission.params<Settings>();
    return {Inputs::at(submission, 0),      submission.data<T>(1),
            submission.data<T>(2),          Outputs::at(submission, 3),
            submission.data<Moments<T>>(4), static_cast<T>(settings.split.columns),
            static_cast<T>(settings.eps),   settings.centres};
  }

  template <typename Row>
  PYNEEDLE_INLINE void operator()(const Row& row) const {
    const int64_t at = row.start();
    const Moments<T> moments = moments_of(row, x + at, centres, count, eps);
    row.as_leader([&](int64_t index, int64_t /*start*/) { statistics[index] = moments; });
    row.write(out + at, [&](auto lanes) {
      const auto scaled = moments.normalize(lanes.load(x + at)) * lanes.load(weight);
      return centres ? scaled + lanes.load(bias) : scaled;
    });
  }
};

void submit_forward(const Submission& submission) {
  const RowSplit& split = submission.params<Settings>().split;
  if (has_chain(submission)) {
    return submit_chained_rows(submission, split,
                               Forward<MixedStorage, MixedStorage>::of(submission));
  }
  dispatch_sides(submission, {0}, 3, [&]<typename Inputs, typename Outputs>() {
    submit_rows<typename Inputs::Real, kOnTeams<Outputs>>(submission, split,
                                                          Forward<Inputs, Outputs>::of(submission));
  });
}

template <typename Inputs, typename Outputs>
struct Backward {
  using T = typename Inputs::Real;

  typename Outputs::In grad;
  typename Inputs::In x;
  const T* weight;
  const Moments<T>* statistics;
  typename Inputs::In addend;
  typename Inputs::Out out;
  /// CPU schedule: for each task, its rows' share of the weight's gradient, and then of the bias's.
  T* partials;
  RowSplit split;
  T count;
  bool centres;

  static Backward of(const Submission& submission) {
    const auto& settings = submission.params<Settings>();
    return {Outputs::at(submission, 0),
            Inputs::at(submission, 1),
            submission.data<T>(2),
            submission.data<Moments<T>>(3),
            Inputs::at(submission, 4),
            Inputs::at(submission, 5),
            submission.scratch<T>().data(),
            settings.split,
            static_cast<T>(settings.split.columns),
            settings.centres};
  }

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
template <typename Storage>
struct ParameterGradients : AddsColumnSums {
  using T = typename Storage::Real;

  typename Storage::In grad;
  typename Storage::In x;
  const Moments<T>* statistics;
  T* weight_grad;
  T* bias_grad;
  /// Whether they hold the sums of earlier slices.
  bool adds;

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
    if (adds) sums.first += lanes.load(weight_grad);
    if (adds && bias_grad != nullptr) sums.second += lanes.load(bias_grad);
    lanes.store(weight_grad, sums.first);
    if (bias_grad != nullptr) lanes.store(bias_grad, sums.second);
  }
};

/// CPU schedule: the gradients of the weight and the bias, from the tasks' shares.
template <typename T>
void submit_share_sums(const Submission& submission, const RowSplit& split) {
  constexpr int64_t kSpan = 256;
  const T* const shares = submission.scratch<T>().data();
  T* const weight_grad = submission.data<T>(6);
  T* const bias_grad = submission.data<T>(7);
  const int64_t kinds = bias_grad == nullptr ? 1 : 2;
  const bool adds = holds_earlier_slices(submission.record(), 6);
  submission.for_each_task(ceil_div(split.columns, kSpan), [=](int64_t task) {
    const int64_t right = smaller((task + 1) * kSpan, split.columns);
#pragma nounroll
    for (int64_t kind = 0; kind < kinds; ++kind) {
      T* const out = kind == 0 ? weight_grad : bias_grad;
      for_each_vector<T>(task * kSpan, right, [&](TaskLanes<T> lanes) PYNEEDLE_INLINE_LAMBDA {
        LongSum<simd::Vec<T>> total;
        if (adds) total.add(lanes.load(out));
#pragma nounroll
        for (int64_t share = 0; share < split.tasks(); ++share) {
          total.add(lanes.load(shares + (((share * kinds) + kind) * split.columns)));
        }
        lanes.store(out, total.value());
      });
    }
  });
}

void submit_backward(const Submission& submission) {
  const RowSplit& split = submission.params<Settings>().split;
  if (has_chain(submission)) {
    submit_chained_rows(submission, split, Backward<MixedStorage, MixedStorage>::of(submission));
    return submit_share_sums<float>(submission, split);
  }
  dispatch_sides(submission, {1, 4, 5}, 0, [&]<typename Inputs, typename Outputs>() {
    using T = typename Inputs::Real;
    const auto rows = Backward<Inputs, Outputs>::of(submission);
    submit_rows<T, kOnTeams<Outputs>>(submission, split, rows);
    if (!submission.on_gpu_schedule()) return submit_share_sums<T>(submission, split);
    if constexpr (kOnTeams<Outputs>) {
      const ParameterGradients<Inputs> body{{},
                                            rows.grad,
                                            rows.x,
                                            rows.statistics,
                                            submission.data<T>(6),
                                            submission.data<T>(7),
                                            holds_earlier_slices(submission.record(), 6)};
      submit_team_columns<T>(submission, split.rows, split.columns, body, kSummarize | kFinish);
    }
  });
}

RowSplit backward_split(const Launch& record) {
  return {record.array(3).extent(0), record.array(2).size(), kLeastBackwardRows, kMostBackwardRows};
}

Scratch backward_scratch(const Launch& record) {
  const RowSplit split = backward_split(record);
  const DType dtype = record.array(2).dtype();
  if (record.device().info().schedule == Schedule::gpu) {
    return TeamColumnSplit(split.rows, split.columns, dtype).scratch();
  }
  const int64_t sums = (record.array(7) ? 2 : 1) * split.tasks() * split.columns;
  const auto bytes = static_cast<std::size_t>(sums * item_size(dtype));
  return {bytes, bytes};
}

Cuts forward_cuts(const Launch& record) {
  const auto axis =
      first_long_axis(record.array(0), record.array(0).rank() - record.array(1).rank());
  if (!axis) return {};
  return {Cut(record, {{0, *axis}, {3, *axis}, {4, 0}}, record.array(4).extent(0))};
}

Cuts backward_cuts(const Launch& record) {
  const auto axis =
      first_long_axis(record.array(1), record.array(1).rank() - record.array(2).rank());
  if (!axis) return {};
  Cut cut(record, {{3, 0}, {6, Cut::kSummed}, {7, Cut::kSummed}}, record.array(3).extent(0));
  for (const int operand : {0, 1, 4, 5}) cut.add(record, {operand, *axis});
  return {cut};
}

void set_split(Launch& slice, const RowSplit& split) {
  Settings settings = slice.params.as<Settings>();
  settings.split = split;
  slice.params = Params(settings);
}

constexpr Slicing kForwardSlicing{forward_cuts, [](Launch& slice, int64_t /*before*/) {
                                    set_split(slice,
                                              {slice.array(4).extent(0), slice.array(1).size()});
                                  }};
constexpr Slicing kBackwardSlicing{
    backward_cuts,
    [](Launch& slice, int64_t /*before*/) { set_split(slice, backward_split(slice)); },
    backward_scratch};

template <int Weight, std::uint32_t Inputs>
Fusion fusion_reading(const Launch& record) {
  return {.chain = can_chain(record, record.array(Weight).size()),
          .narrows_result = true,
          .widens_operands = Inputs};
}

constexpr Kernel forward_kernel(std::string_view name) {
  return {.name = name,
          .submit = submit_forward,
          .fuses = fusion_reading<1, 1U << 0>,
          .roles = {.result = 3},
          .slicing = &kForwardSlicing};
}

constexpr Kernel backward_kernel(std::string_view name) {
  return {.name = name,
          .submit = submit_backward,
          .fuses = fusion_reading<2, (1U << 0) | (1U << 1) | (1U << 4)>,
          .roles = {.result = 5},
          .slicing = &kBackwardSlicing};
}

constexpr Kernel kLayerNorm = forward_kernel("layer_norm");
constexpr Kernel kLayerNormBackward = backward_kernel("layer_norm_backward");
constexpr Kernel kRmsNorm = forward_kernel("rms_norm");
constexpr Kernel kRmsNormBackward = backward_kernel("rms_norm_backward");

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
                        const Array& bias, double eps, std::optional<DType> wanted) {
  const DType dtype = float_dtype(variant.name, {&x, &weight, &bias});
  const DType stored = taken_as(x.dtype(), dtype);
  const RowSplit split(count_rows(variant, x, weight), weight.size());
  require_shape("LayerNorm's bias", bias, weight.shape());
  if (!(eps >= 0)) fail(variant.name, "'s eps must not be negative, but is ", eps);
  LayerNormResult result{
      Array::empty(x.device(), x.shape(), result_dtype(variant.name, stored, wanted)),
      Array::empty(x.device(), {split.rows, kStatistics}, dtype)};
  launch({.kernel = variant.forward,
          .params = Params(Settings{split, variant.centres, eps}),
          .operands = {reads(contiguous(x, stored)), reads(contiguous(weight, dtype)),
                       reads(contiguous(bias, dtype)), writes(result.output),
                       writes(result.statistics)}});
  return result;
}

LayerGradients backward(const Variant& variant, const Array& grad, const Array& x,
                        const Array& weight, const Array& statistics, const Array& addend) {
  const DType dtype = float_dtype(variant.name, {&grad, &x, &weight, &statistics, &addend});
  const int64_t rows = count_rows(variant, x, weight);
  require_shape("the gradient of a norm's output", grad, x.shape());
  require_shape("the gradient of a norm's input", addend, x.shape());
  require_shape("a norm's statistics", statistics, {rows, kStatistics});
  const auto stored = [&](const Array& array) { return taken_as(array.dtype(), dtype); };
  const auto read = [&](const Array& array) { return reads(contiguous(array, stored(array))); };
  const auto parameter = [&] { return Array::empty(x.device(), weight.shape(), dtype); };
  const LayerGradients result{Array::empty(x.device(), x.shape(), stored(x)), parameter(),
                              variant.centres ? parameter() : Array()};
  Launch record{.kernel = variant.backward,
                .operands = {read(grad), read(x), reads(contiguous(weight, dtype)),
                             reads(contiguous(statistics, dtype)), read(addend),
                             writes(result.input), writes(result.weight), writes(result.bias)}};
  record.params = Params(Settings{backward_split(record), variant.centres, 0});
  record.scratch = backward_scratch(record);
  launch(std::move(record));
  return {result.input, as_dtype(result.weight, stored(weight)),
          as_dtype(result.bias, stored(weight))};
}

}  // namespace

LayerNormResult layer_norm(const Array& x, const Array& weight, const Array& bias, double eps,
                           std::optional<DType> dtype) {
  return forward(kLayer, x, weight, bias, eps, dtype);
}

LayerGradients layer_norm_backward(const Array& grad, const Array& x, const Array& weight,
                                   const Array& statistics, const Array& addend) {
  return backward(kLayer, grad, x, weight, statistics, addend);
}

LayerNormResult rms_norm(const Array& x, const Array& weight, double eps,
                         std::optional<DType> dtype) {
  return forward(kRms, x, weight, {}, eps, dtype);
}

LayerGradients rms_norm_backward(const Array& grad, const Array& x, const Array& weight,
                                 const Array& statistics, const Array& addend) {
  return backward(kRms, grad, x, weight, statistics, addend);
}

}  // namespace pyneedle
