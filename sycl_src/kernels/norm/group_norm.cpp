// Each direction takes three steps: batch norm's sums for each image and channel, a small kernel
// that pools them over each group, and a pass that applies the result. In NCHW a group is one run
// of memory, so on the CPU schedule a task takes all three while the group is in its cache.

#include "kernels/norm/group_norm.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/norm/channels.hpp"
#include "kernels/norm/formulas.hpp"
#include "kernels/norm/moments.hpp"
#include "kernels/norm/planes.hpp"
#include "kernels/reduce/reduce.hpp"

namespace pyneedle {
namespace {

struct Settings {
  ChannelLayout layout;
  int64_t groups;
  double eps;
};

/// The channels [first, end) of one image.
template <typename T>
struct Group {
  int64_t first;
  int64_t end;

  template <typename Term>
  [[nodiscard]] PYNEEDLE_INLINE T mean(const Term& term) const {
    LongSum<T> total;
#pragma nounroll
    for (int64_t channel = first; channel < end; ++channel) total.add(term(channel));
    return total.value() / simd::from_count<T>(end - first);
  }

  PYNEEDLE_INLINE void fill(T* row, T value) const {
#pragma nounroll
    for (int64_t channel = first; channel < end; ++channel) row[channel] = value;
  }
};

/// Moves `in` on to an image, and returns the offset of its first element.
template <typename Storage>
PYNEEDLE_INLINE int64_t seek(Normalization<Storage>& in, int64_t image) {
  const int64_t offset = image * in.row_count * in.columns;
  in.x += offset;
  in.statistics += 2 * image * in.columns;
  return offset;
}

template <typename Storage>
struct GroupForward : ChannelForward<Storage> {
  using T = typename Storage::Real;
  using ChannelForward<Storage>::in;

  T eps;

  [[nodiscard]] PYNEEDLE_INLINE GroupForward for_matrix(int64_t image) const {
    GroupForward moved = *this;
    moved.out += seek(moved.in, image);
    return moved;
  }

  template <typename Lanes, typename V>
  PYNEEDLE_INLINE void finish(const Lanes& lanes, ColumnSums<V> sums) const {
    lanes.store(in.statistics, sums.first);
    lanes.store(in.statistics + in.columns, sums.second / simd::from_count<T>(in.row_count));
  }

  /// Replaces each channel's mean and variance with the statistics of its group.
  PYNEEDLE_INLINE void pool(const Group<T>& group) const {
    T* means = in.statistics;
    T* spreads = in.statistics + in.columns;
    const T origin = means[group.first];
    const T shift = group.mean([&](int64_t channel) { return means[channel] - origin; });
    const T variance = group.mean([&](int64_t channel) {
      const T gap = means[channel] - origin - shift;
      return spreads[channel] + (gap * gap);
    });
    group.fill(means, origin + shift);
    group.fill(spreads, 1 / sycl::sqrt(variance + eps));
  }

  /// The first two steps, for a group in NCHW.
  PYNEEDLE_INLINE void summarize_planes(const Group<T>& group) const {
    const int64_t length = (group.end - group.first) * in.row_count;
    const Moments<T> moments =
        moments_of(TaskRow<T>(0, length, 0), in.x + (group.first * in.row_count), true,
                   simd::from_count<T>(length), eps);
    group.fill(in.statistics, moments.mean + moments.correction);
    group.fill(in.statistics + in.columns, moments.scale);
  }

  template <typename Lanes, typename V>
  [[nodiscard]] PYNEEDLE_INLINE auto terms(const Lanes& lanes, ColumnSums<V> /*sums*/) const {
    return this->stored_terms(lanes);
  }
};

template <typename Storage>
struct GroupBackward : ChannelBackward<Storage> {
  using T = typename Storage::Real;
  using ChannelBackward<Storage>::in;
  static constexpr int64_t kWeightShare = 0;
  static constexpr int64_t kBiasShare = 1;
  static constexpr int64_t kThroughMean = 2;
  static constexpr int64_t kThroughVariance = 3;
  static constexpr int64_t kRows = 4;

  /// For each image, those rows of a value for each channel.
  T* sums;

  [[nodiscard]] PYNEEDLE_INLINE T* row_of(int64_t which) const {
    return sums + (which * in.columns);
  }

  [[nodiscard]] PYNEEDLE_INLINE GroupBackward for_matrix(int64_t image) const {
    GroupBackward moved = *this;
    const int64_t offset = seek(moved.in, image);
    moved.grad += offset;
    moved.input_grad += offset;
    moved.sums += kRows * image * in.columns;
    return moved;
  }

  template <typename Lanes, typename V>
  PYNEEDLE_INLINE void finish(const Lanes& lanes, ColumnSums<V> totals) const {
    lanes.store(row_of(kWeightShare), totals.second * in.channels(lanes).inverse_deviation);
    lanes.store(row_of(kBiasShare), totals.first);
  }

  PYNEEDLE_INLINE void pool(const Group<T>& group) const {
    const auto weighted_mean = [&](const T* shares) {
      return group.mean([&](int64_t channel) { return shares[channel] * in.weight[channel]; }) /
             simd::from_count<T>(in.row_count);
    };
    const T inverse_deviation = in.statistics[in.columns + group.first];
    group.fill(row_of(kThroughMean), weighted_mean(row_of(kBiasShare)));
    group.fill(row_of(kThroughVariance), weighted_mean(row_of(kWeightShare)) * inverse_deviation);
  }

  PYNEEDLE_INLINE void summarize_planes(const Group<T>& group) const {
    for (int64_t channel = group.first; channel < group.end; ++channel) {
      const TaskRow<T> plane(channel, in.row_count, 0);
      const T mean = in.statistics[channel];
      const auto grad = [&](auto lanes) { return lanes.load(this->grad + plane.start()); };
      const auto [total, along] = plane.sums(grad, [&](auto lanes) {
        return grad(lanes) * (lanes.load(in.x + plane.start()) - mean);
      });
      finish(RepeatedLanes<T>{channel}, ColumnSums<simd::Vec<T>>{total, along});
    }
    pool(group);
  }

  template <typename Lanes>
  [[nodiscard]] PYNEEDLE_INLINE Slopes<typename Lanes::V> stored_terms(const Lanes& lanes) const {
    return {in.channels(lanes), lanes.load(row_of(kThroughMean)),
            lanes.load(row_of(kThroughVariance))};
  }

  template <typename Lanes, typename V>
  [[nodiscard]] PYNEEDLE_INLINE auto terms(const Lanes& lanes, ColumnSums<V> /*sums*/) const {
    return stored_terms(lanes);
  }

  template <typename Block, typename V>
  PYNEEDLE_INLINE void apply(const Block& block, const Slopes<V>& terms) const {
    const V weight = block.lanes.load(in.weight);
    block.write(this->input_grad, [&](auto row) {
      const V centred = block.load(in.x, row) - terms.channels.mean;
      const V moved = terms.through_mean + (centred * terms.through_variance);
      return ((block.load(this->grad, row) * weight) - moved) * terms.channels.inverse_deviation;
    });
  }
};

/// Queues `work(body of the image, group)` for every group, which reads `cost` values a channel.
template <typename T, bool OnEitherSchedule, typename Body, typename Work>
void submit_groups(const Submission& submission, const Body& body, int64_t cost, const Work& work) {
  const auto& settings = submission.params<Settings>();
  const int64_t groups = settings.groups;
  const int64_t width = settings.layout.split.columns / groups;
  const int64_t count = settings.layout.split.matrices * groups;
  const auto run = [=](int64_t number) PYNEEDLE_INLINE_LAMBDA {
    const int64_t first = number % groups * width;
    work(body.for_matrix(number / groups), Group<T>{first, first + width});
  };
  if constexpr (OnEitherSchedule) {
    if (submission.on_gpu_schedule()) return submission.for_each_item(count, run);
  }
  const int64_t share = ceil_div(RowSplit::kTaskElements, width * cost);
  submission.for_each_task(ceil_div(count, share), [=](int64_t task) {
    for (int64_t i = task * share; i < smaller((task + 1) * share, count); ++i) run(i);
  });
}

/// With a chain, it leaves out the last step.
template <typename Storage, typename Body>
void submit_steps(const Submission& submission, const Body& body) {
  using T = typename Storage::Real;
  const ChannelLayout& layout = submission.params<Settings>().layout;
  if (layout.split.matrices * layout.split.columns == 0) return;
  if (layout.plane > 1) {
    return submit_groups<T, false>(
        submission, body, layout.plane,
        [](const Body& image, Group<T> group) PYNEEDLE_INLINE_LAMBDA {
          const int64_t pixels = image.in.row_count;
          image.summarize_planes(group);
          for (int64_t channel = group.first; channel < group.end; ++channel) {
            const WholePlane<T> plane{{channel}, channel * pixels, pixels};
            image.apply(plane, image.stored_terms(plane.lanes));
          }
        });
  }
  submit_columns<T, kOnTeams<Storage>>(submission, layout.split, body, kSummarize | kFinish);
  submit_groups<T, kOnTeams<Storage>>(submission, body, 2,
                                      [](const Body& image, Group<T> group)
                                          PYNEEDLE_INLINE_LAMBDA { image.pool(group); });
  if (has_chain(submission)) return;
  submit_columns<T, kOnTeams<Storage>>(submission, layout.split, body, kApply);
}

template <typename BodyOf>
void submit_direction(const Submission& submission, std::initializer_list<int> activations,
                      const BodyOf& body_of) {
  dispatch_activations(submission, activations, [&]<typename Storage>() {
    submit_steps<Storage>(submission, body_of.template operator()<Storage>());
  });
  if (!has_chain(submission)) return;
  submit_chained_apply(submission, submission.params<Settings>().layout.split,
                       body_of.template operator()<MixedStorage>());
}

void submit_forward(const Submission& submission) {
  const auto& settings = submission.params<Settings>();
  submit_direction(submission, {0, 4}, [&]<typename Storage>() {
    return GroupForward<Storage>{{{submission, settings.layout.split}, Storage::at(submission, 4)},
                                 typename Storage::Real(settings.eps)};
  });
}

void submit_backward(const Submission& submission) {
  const ColumnSplit& split = submission.params<Settings>().layout.split;
  submit_direction(submission, {0, 4, 5}, [&]<typename Storage>() {
    return GroupBackward<Storage>{
        {{}, {submission, split}, Storage::at(submission, 4), Storage::at(submission, 5)},
        submission.data<typename Storage::Real>(6)};
  });
}

template <std::uint32_t Inputs>
Fusion fusion_reading(const Launch& record) {
  return {.chain = can_chain_channels(record), .narrows_result = true, .widens_operands = Inputs};
}

const Kernel kGroupNorm{.name = "group_norm",
                        .submit = submit_forward,
                        .fuses = fusion_reading<1U << 0>,
                        .roles = {.result = 4}};
const Kernel kGroupNormBackward{.name = "group_norm_backward",
                                .submit = submit_backward,
                                .fuses = fusion_reading<(1U << 0) | (1U << 4)>,
                                .roles = {.result = 5}};

ChannelLayout checked_layout(const Array& x, std::initializer_list<const Array*> per_channel,
                             int64_t groups) {
  require_channels("group norm", x, per_channel);
  if (groups < 1 || x.extent(1) % groups != 0) {
    fail("group norm cannot divide the ", x.extent(1), " channels of shape ", x.shape(), " into ",
         groups, " groups");
  }
  return ChannelLayout::over_each_image(x);
}

}  // namespace

GroupNormResult group_norm(const Array& x, const Array& weight, const Array& bias, int64_t groups,
                           double eps, std::optional<DType> dtype) {
  const ChannelLayout layout = checked_layout(x, {&weight, &bias}, groups);
  const DType computed = float_dtype("group norm", {&x, &weight, &bias});
  if (!(eps >= 0)) fail("group norm's eps must not be negative, but is ", eps);
  const Dims order = layout.order(x.rank());
  const DType stored = taken_as(x.dtype(), computed);
  GroupNormResult result{Array::empty_in_order(x.device(), x.shape(),
                                               result_dtype("group norm", stored, dtype), order),
                         Array::empty(x.device(), {x.extent(0), 2, x.extent(1)}, computed)};
  launch({.kernel = &kGroupNorm,
          .params = Params(Settings{layout, groups, eps}),
          .operands = {reads(dense(x, stored, order)), reads(contiguous(weight, computed)),
                       reads(contiguous(bias, computed)), writes(result.statistics),
                       writes(result.output)},
          .scratch = layout.scratch(x.device(), computed)});
  return result;
}

LayerGradients group_norm_backward(const Array& grad, const Array& x, const Array& weight,
                                   const Array& statistics, int64_t groups) {
  using Rows = GroupBackward<PlainStorage<float>>;
  const ChannelLayout layout = checked_layout(x, {&weight}, groups);
  const DType computed = float_dtype("group norm", {&grad, &x, &weight, &statistics});
  require_shape("the gradient of group norm's output", grad, x.shape());
  require_shape("group norm's statistics", statistics, {x.extent(0), 2, x.extent(1)});
  const Dims order = layout.order(x.rank());
  const auto stored = [&](const Array& array) { return taken_as(array.dtype(), computed); };
  const Array for_input = Array::empty_in_order(x.device(), x.shape(), stored(x), order);
  if (x.size() == 0) {
    const auto zeros = [&] { return full(x.device(), weight.shape(), stored(weight), {}); };
    return {for_input, zeros(), zeros()};
  }
  const Array sums = Array::empty(x.device(), {x.extent(0), Rows::kRows, x.extent(1)}, computed);
  launch({.kernel = &kGroupNormBackward,
          .params = Params(Settings{layout, groups, 0}),
          .operands = {reads(dense(x, stored(x), order)), reads(contiguous(weight, computed)),
                       reads({}), reads(contiguous(statistics, computed)),
                       reads(dense(grad, stored(grad), order)), writes(for_input), writes(sums)},
          .scratch = layout.scratch(x.device(), computed)});
  const auto total = [&](int64_t which) {
    return reshape(reduce(Reduction::sum, sums.slice(1, which, 1), {0}, false, stored(weight)),
                   weight.shape());
  };
  return {for_input, total(Rows::kWeightShare), total(Rows::kBiasShare)};
}

}  // namespace pyneedle
