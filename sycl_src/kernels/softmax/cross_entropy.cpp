#include "kernels/softmax/cross_entropy.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/softmax/formulas.hpp"

namespace pyneedle {
namespace {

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
                         IndexFault* fault) {
  using T = typename Storage::Real;
  T* loss = submission.data<T>(kResult);
  const TallySplit split(rows.layout, submission.array(0).dtype());
  Tally<T>* partials = submission.scratch<Tally<T>>().data();
  dispatch_team_lanes<T>(submission, rows.layout.columns, [&]<typename Lanes>() {
    const auto run = [&](int64_t tasks, int64_t rounds, int64_t partial_count) {
      const auto body = [=](const Team<kTeamSize>& team, int64_t task, T* local) {
        RunningTally<T> own;
#pragma nounroll
        for (int64_t round = 0; round < rounds; ++round) {
          rows.forward(TeamRow<T, Lanes>(team, split.rows, (task * rounds) + round, local), loss,
                       own);
        }
        Tally<T> total = own.value();
#pragma unroll 4
        for (int64_t i = team.member(); i < partial_count; i += kTeamSize) {
          total = total + partials[i];
        }
        total = team_fold(team, local, total, kTeamSize, 1, std::plus<>());
        if (team.member() == 0 && tasks > 1) partials[task] = total;
        if (team.member() == 0 && tasks == 1) rows.conclude(total, loss, fault);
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
                         const Split& split, IndexFault* fault) {
  using T = typename Storage::Real;
  T* loss = submission.data<T>(kResult);
  Tally<T>* partials = submission.scratch<Tally<T>>().data();
  const int64_t tasks = larger(split.tasks(), 1);
  submission.for_each_task(tasks, [=](int64_t task) {
    RunningTally<T> total;
    split.template run<T>(
        task, [&](const auto& row) PYNEEDLE_INLINE_LAMBDA { rows.forward(row, loss, total); });
    if (tasks == 1) return rows.conclude(total.value(), loss, fault);
    partials[task] = total.value();
  });
  if (tasks == 1) return;
  submission.for_each_task(1, [=](int64_t /*task*/) {
    RunningTally<T> total;
    for (int64_t task = 0; task < tasks; ++task) total.add(partials[task]);
    rows.conclude(total.value(), loss, fault);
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
    IndexFault* fault = submission.fault();
    if constexpr (kOnTeams<Storage>) {
      if (submission.on_gpu_schedule()) return submit_team_forward(submission, rows, fault);
    }
    if (rows.layout.step == 1) {
      submit_task_forward(submission, rows, rows.layout.as_rows(), fault);
    } else {
      submit_task_forward(submission, rows, rows.layout.as_bundles(), fault);
    }
  });
}

void submit_backward(const Submission& submission) {
  dispatch_activations(submission, {kLogits, kProbabilities, kResult}, [&]<typename Storage>() {
    const Rows<Storage> rows(submission, submission.params<Settings>());
    const auto* grad = submission.data<typename Storage::Real>(entropy::kGrad);
    const typename Storage::Out result = Storage::at(submission, kResult);
    submit_along<Storage>(submission, rows.layout, [=](const auto& row) PYNEEDLE_INLINE_LAMBDA {
      rows.backward(row, grad, result);
    });
  });
}

constexpr std::uint32_t kActivations = (1U << kLogits) | (1U << kProbabilities);

const Kernel kCrossEntropy{
    .name = "cross_entropy",
    .submit = submit_forward,
    .fuses = [](const Launch&) { return Fusion{.widens_operands = kActivations}; },
    .roles = {.result = kResult},
    .effects = {.checks_indices = true}};
const Kernel kCrossEntropyBackward{.name = "cross_entropy_backward",
                                   .submit = submit_backward,
                                   .fuses =
                                       [](const Launch&) {
                                         return Fusion{.narrows_result = true,
                                                       .widens_operands = kActivations};
                                       },
                                   .roles = {.result = kResult}};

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
          {1 + (per_row * layout.rows)}};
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
  record.operands.insert(record.operands.end(), {writes(result.statistics), writes(result.loss)});
  record.scratch = forward_scratch(record.params.as<Settings>().layout, logits);
  launch(std::move(record));
  return {as_dtype(result.loss, dtype), result.statistics};
}

Array cross_entropy_backward(const Array& grad, const Array& logits, const Array& target,
                             const Array& statistics, std::optional<int64_t> ignored,
                             const CrossEntropyOptions& options) {
  Problem problem = pose(kCrossEntropyBackward, logits, target, ignored, options);
  Launch& record = problem.record;
  require_shape("the gradient of the loss", grad, problem.loss_shape);
  require_shape("cross-entropy's statistics", statistics, problem.statistics_shape);
  const DType dtype = computed_in(logits.dtype());
  Array result =
      Array::empty_in_order(logits.device(), logits.shape(), logits.dtype(), problem.order);
  record.operands.insert(record.operands.end(), {reads(contiguous(statistics, dtype)),
                                                 writes(result), reads(contiguous(grad, dtype))});
  launch(std::move(record));
  return result;
}

}  // namespace pyneedle
