#include "kernels/softmax/cross_entropy.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/softmax/formulas.hpp"
#include "kernels/softmax/label_weights.hpp"
#include "launch/slicing.hpp"

namespace pyneedle {
namespace {

using entropy::Conclusion;
using entropy::kLogits;
using entropy::kProbabilities;
using entropy::kResult;
using entropy::Rows;
using entropy::RunningTally;
using entropy::Settings;
using entropy::Tally;

/// GPU schedule of forward: each team takes `rounds` sets of rows and leaves their tally, which a
/// second kernel adds up. A small batch is one team, and needs no second kernel.
struct TallySplit {
  static constexpr int64_t kMostTasks = 16 * kBusyTeams;
  static constexpr int64_t kSmallRounds = 4;

  TeamRowSplit rows;
  int64_t rounds;
  int64_t tasks;

  TallySplit(const AxisLayout& layout, DType dtype)
      : rows(layout.rows, layout.columns, dtype),
        rounds(rows.teams() <= kSmallRounds && rows.members < kTeamSize
                   ? rows.teams()
                   : ceil_div(rows.teams(), kMostTasks)),
        tasks(rounds == 0 ? 1 : ceil_div(rows.teams(), rounds)) {}
};

template <typename Storage>
void submit_team_forward(const Submission& submission, const Rows<Storage>& rows,
                         const Conclusion<typename Storage::Real>& out) {
  using T = typename Storage::Real;
  const TallySplit split(rows.layout, submission.array(0).dtype());
  Tally<T>* partials = submission.scratch<Tally<T>>().data();
  dispatch_team_lanes<T>(submission, rows.layout.columns, [&]<typename Lanes>() {
    const auto run = [&](int64_t tasks, int64_t rounds, int64_t partial_count) {
      const auto body = [=](const Team<kTeamSize>& team, int64_t task, T* local) {
        RunningTally<T> own;
#pragma nounroll
        for (int64_t round = 0; round < rounds; ++round) {
          rows.forward(TeamRow<T, Lanes>(team, split.rows, (task * rounds) + round, local),
                       out.loss, own);
        }
        Tally<T> total = own.value();
#pragma unroll 4
        for (int64_t i = team.member(); i < partial_count; i += kTeamSize) {
          total = total + partials[i];
        }
        total = team_fold(team, local, total, kTeamSize, 1, std::plus<>());
        if (team.member() == 0 && tasks > 1) partials[task] = total;
        if (team.member() == 0 && tasks == 1) rows.conclude(total, out);
      };
      submission.for_each_team<T, kTeamSize, kResidentTeams<Lanes>>(
          tasks, kFoldElements<T, Tally<T>>, body);
    };
    run(split.tasks, split.rounds, 0);
    if (split.tasks > 1) run(1, 0, split.tasks);
  });
}

/// The CPU schedule has the same two steps.
template <typename Storage, typename Split>
void submit_task_forward(const Submission& submission, const Rows<Storage>& rows,
                         const Split& split, const Conclusion<typename Storage::Real>& out) {
  using T = typename Storage::Real;
  Tally<T>* partials = submission.scratch<Tally<T>>().data();
  const int64_t tasks = larger(split.tasks(), 1);
  submission.for_each_task(tasks, [=](int64_t task) {
    RunningTally<T> total;
    split.template run<T>(
        task, [&](const auto& row) PYNEEDLE_INLINE_LAMBDA { rows.forward(row, out.loss, total); });
    if (tasks == 1) return rows.conclude(total.value(), out);
    partials[task] = total.value();
  });
  if (tasks == 1) return;
  submission.for_each_task(1, [=](int64_t /*task*/) {
    RunningTally<T> total;
    for (int64_t task = 0; task < tasks; ++task) total.add(partials[task]);
    rows.conclude(total.value(), out);
  });
}

Scratch forward_scratch(const AxisLayout& layout, const Array& logits) {
  int64_t tasks = layout.step == 1 ? layout.as_rows().tasks() : layout.as_bundles().tasks();
  if (logits.device().info().schedule == Schedule::gpu) {
    tasks = TallySplit(layout, logits.dtype()).tasks;
  }
  const std::size_t bytes = tasks <= 1 ? 0 : tasks * sizeof(Tally<double>);
  return {bytes, bytes};
}

void submit_forward(const Submission& submission) {
  dispatch_activations(submission, {kLogits, kProbabilities}, [&]<typename Storage>() {
    const Rows<Storage> rows(submission, submission.params<Settings>());
    using T = typename Storage::Real;
    const Conclusion<T> out{submission.data<T>(kResult), submission.data<T>(entropy::kTotals),
                            submission.fault(), submission.params<Settings>().first_row,
                            holds_earlier_slices(submission.record(), kResult)};
    if constexpr (kOnTeams<Storage>) {
      if (submission.on_gpu_schedule()) return submit_team_forward(submission, rows, out);
    }
    if (rows.layout.step == 1) {
      submit_task_forward(submission, rows, rows.layout.as_rows(), out);
    } else {
      submit_task_forward(submission, rows, rows.layout.as_bundles(), out);
    }
  });
}

void submit_backward(const Submission& submission) {
  dispatch_activations(submission, {kLogits, kProbabilities, kResult}, [&]<typename Storage>() {
    const Rows<Storage> rows(submission, submission.params<Settings>());
    using T = typename Storage::Real;
    const entropy::Upstream<T> upstream{submission.data<T>(entropy::kGrad),
                                        submission.data<T>(entropy::kDivisor),
                                        static_cast<T>(submission.params<Settings>().divisor)};
    const typename Storage::Out result = Storage::at(submission, kResult);
    submit_along<Storage>(submission, rows.layout, [=](const auto& row) PYNEEDLE_INLINE_LAMBDA {
      rows.backward(row, upstream, result);
    });
  });
}

/// Along the first axis, or along a later one if the classes are innermost.
template <bool IsBackward>
Cuts cuts_of(const Launch& record) {
  const Array& logits = record.array(kLogits);
  if (logits.extent(1) == 1) return {};
  const Array one_class = logits.slice(1, 0, 1);
  const auto axis = first_long_axis(one_class, logits.stride(1) == 1 ? logits.rank() : 1);
  if (!axis) return {};
  const int label_axis = std::max(*axis - 1, 0);
  Cut cut(record,
          {{kLogits, *axis},
           {entropy::kLabels, label_axis},
           {kProbabilities, *axis},
           {entropy::kStatistics, 1}},
          one_class.size());
  const int loss = IsBackward ? entropy::kGrad : kResult;
  if (record.array(loss).rank() > 0) cut.add(record, {loss, label_axis});
  if (IsBackward) {
    cut.add(record, {kResult, *axis});
  } else if (record.array(loss).rank() == 0) {
    cut.add(record, {kResult, Cut::kSummed});
    cut.add(record, {entropy::kTotals, Cut::kSummed});
  }
  return {cut};
}

AxisLayout layout_of_slice(const Launch& slice) {
  const Array& logits = slice.array(kLogits);
  return {logits.size() / logits.extent(1), logits.extent(1), logits.stride(1)};
}

void adapt(Launch& slice, int64_t before) {
  Settings settings = slice.params.as<Settings>();
  settings.layout = layout_of_slice(slice);
  settings.first_row = before / settings.layout.columns;
  slice.params = Params(settings);
}

constexpr Slicing kForwardSlicing{cuts_of<false>, adapt, [](const Launch& slice) {
                                    return forward_scratch(layout_of_slice(slice),
                                                           slice.array(kLogits));
                                  }};
constexpr Slicing kBackwardSlicing{cuts_of<true>, adapt};

constexpr std::uint32_t kActivations = (1U << kLogits) | (1U << kProbabilities);

Fusion backward_fusion(const Launch& record) {
  // With 16-bit operands it reads a label's logit again, after it has stored the row.
  const bool reads_once =
      !is_narrow(record.array(kResult).dtype()) && !record.array(kProbabilities);
  return {.narrows_result = true,
          .widens_operands = kActivations,
          .overwrites_operands = reads_once ? 1U << kLogits : 0};
}

const Kernel kCrossEntropy{
    .name = "cross_entropy",
    .submit = submit_forward,
    .fuses = [](const Launch&) { return Fusion{.widens_operands = kActivations}; },
    .roles = {.result = kResult},
    .effects = {.checks_indices = true},
    .slicing = &kForwardSlicing};
const Kernel kCrossEntropyBackward{.name = "cross_entropy_backward",
                                   .submit = submit_backward,
                                   .fuses = backward_fusion,
                                   .roles = {.result = kResult},
                                   .slicing = &kBackwardSlicing};

/// A call whose arguments have been checked.
struct Problem {
  /// With the operands before the statistics.
  Launch record;
  /// Of the logits and their gradient.
  Dims order;
  Dims loss_shape;
  Dims statistics_shape;
};

Dims without_classes(const Dims& shape) {
  Dims rest;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (axis != 1) rest.push_back(shape[axis]);
  }
  return rest;
}

void check_arguments(const Array& logits, const Array& target, const CrossEntropyOptions& options) {
  if (logits.rank() < 2 ||
      (target.shape() != without_classes(logits.shape()) && target.shape() != logits.shape())) {
    fail("cross-entropy needs logits of shape (N, C, ...) and labels of shape (N, ...), but got ",
         logits.shape(), " and ", target.shape());
  }
  if (target.rank() == logits.rank() && !is_floating(target.dtype())) {
    fail<DTypeError>("cross-entropy takes a target of the logits' shape ", logits.shape(),
                     " for probabilities, which must be floats, but got ", target.dtype());
  }
  require_shape("cross-entropy's weight", options.weight, {logits.extent(1)});
  if (!(options.smoothing >= 0) || options.smoothing > 1) {
    fail("label_smoothing must be between 0 and 1, but is ", options.smoothing);
  }
}

Problem pose(const Kernel& kernel, const Array& logits, const Array& target,
             std::optional<int64_t> ignored, const CrossEntropyOptions& options) {
  check_arguments(logits, target, options);
  const DType dtype = float_dtype("cross-entropy", {&logits});
  const bool has_labels = target.rank() < logits.rank();
  if (has_labels) require_exact_indices("cross-entropy's labels", target);
  // The kernel cannot load labels that are wider than its own floats.
  const DType label_dtype = wider(target.dtype(), dtype) == dtype ? target.dtype() : dtype;
  Dims order = Dims::iota(logits.rank());
  const AxisLayout layout = AxisLayout::choose(logits, 1, order);
  const int64_t per_row = has_labels && options.smoothing == 0 ? 2 : 3;
  return {{.kernel = &kernel,
           .params = Params(Settings{layout, ignored, options.smoothing, options.reduction}),
           .operands = {reads(dense(logits, logits.dtype(), order)),
                        reads(has_labels ? contiguous(target, label_dtype) : Array()),
                        reads(has_labels ? Array()
                                         : dense(target, taken_as(target.dtype(), dtype), order)),
                        reads(contiguous(options.weight, dtype))}},
          order,
          options.reduction == LossReduction::none ? without_classes(logits.shape()) : Dims(),
          {per_row, layout.rows}};
}

/// The divisor, if it depends on the labels. Otherwise this is absent, and the settings get it.
Array find_divisor(Launch& record, DType dtype) {
  Settings settings = record.params.as<Settings>();
  if (settings.reduction != LossReduction::mean) return {};
  const Array& labels = record.array(entropy::kLabels);
  const Array& weight = record.array(entropy::kWeight);
  if (labels && (weight || settings.ignored)) {
    return total_label_weight(labels, weight, settings.layout.columns, settings.ignored, dtype);
  }
  settings.divisor = settings.layout.rows;
  record.params = Params(settings);
  return {};
}

}  // namespace

CrossEntropyResult cross_entropy(const Array& logits, const Array& target,
                                 std::optional<int64_t> ignored,
                                 const CrossEntropyOptions& options) {
  Problem problem = pose(kCrossEntropy, logits, target, ignored, options);
  Launch& record = problem.record;
  const DType dtype = result_dtype("cross-entropy", logits.dtype(), options.dtype);
  const CrossEntropyResult result{
      Array::empty(logits.device(), problem.loss_shape, computed_in(dtype)),
      Array::empty(logits.device(), problem.statistics_shape, computed_in(dtype))};
  const bool is_reduced = options.reduction != LossReduction::none;
  const Array totals =
      is_reduced ? Array::empty(logits.device(), {2}, computed_in(dtype)) : Array();
  record.operands.insert(record.operands.end(),
                         {writes(result.statistics), writes(result.loss), writes(totals)});
  record.scratch = forward_scratch(record.params.as<Settings>().layout, logits);
  launch(std::move(record));
  return {as_dtype(result.loss, dtype), result.statistics};
}

Array cross_entropy_divisor(const Array& logits, const Array& target,
                            std::optional<int64_t> ignored, const CrossEntropyOptions& options) {
  Launch record = pose(kCrossEntropy, logits, target, ignored, options).record;
  const DType dtype = computed_in(logits.dtype());
  if (Array divisor = find_divisor(record, dtype)) return divisor;
  return full(logits.device(), {}, dtype, Scalar::of(record.params.as<Settings>().divisor));
}

Array cross_entropy_backward(const Array& grad, const Array& logits, const Array& target,
                             const Array& statistics, std::optional<int64_t> ignored,
                             const CrossEntropyOptions& options) {
  Problem problem = pose(kCrossEntropyBackward, logits, target, ignored, options);
  Launch& record = problem.record;
  require_shape("the gradient of the loss", grad, problem.loss_shape);
  require_shape("cross-entropy's statistics", statistics, problem.statistics_shape);
  const DType dtype = computed_in(logits.dtype());
  const Array divisor = find_divisor(record, dtype);
  Array result =
      Array::empty_in_order(logits.device(), logits.shape(), logits.dtype(), problem.order);
  record.operands.insert(record.operands.end(),
                         {reads(contiguous(statistics, dtype)), writes(result),
                          reads(contiguous(grad, dtype)), reads(divisor)});
  launch(std::move(record));
  return result;
}

}  // namespace pyneedle
