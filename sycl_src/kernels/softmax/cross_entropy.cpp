#include "kernels/softmax/cross_entropy.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/exponential.hpp"
#include "kernels/common/indices.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/common/rows.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

constexpr int64_t kTaskElements = 16384;

struct Ignored {
  bool any;
  int64_t label;
};

/// The losses of some rows.
template <typename T>
struct Tally {
  static constexpr int64_t kNoRow = std::numeric_limits<int64_t>::max();

  T loss = 0;
  int64_t counted = 0;
  int64_t first_bad_row = kNoRow;

  [[nodiscard]] PYNEEDLE_INLINE Tally operator+(Tally other) const {
    return {loss + other.loss, counted + other.counted,
            smaller(first_bad_row, other.first_bad_row)};
  }
};

/// A Tally of any number of rows, taken one after another.
template <typename T>
class RunningTally {
 public:
  PYNEEDLE_INLINE void add(Tally<T> row) {
    loss_.add(row.loss);
    rest_ = rest_ + row;
  }

  [[nodiscard]] PYNEEDLE_INLINE Tally<T> value() const {
    return {loss_.value(), rest_.counted, rest_.first_bad_row};
  }

 private:
  LongSum<T> loss_;
  Tally<T> rest_;
};

/// Operands 0 to 2 of both directions.
template <typename T>
struct Rows {
  static constexpr int kLanes = simd::kLanes<T>;

  const T* logits;
  IndexList<T> labels;
  T* statistics;
  int64_t count;
  int64_t classes;
  int64_t share;
  Ignored ignored;

  explicit Rows(const Submission& submission)
      : logits(submission.data<T>(0)),
        labels{submission.data<std::byte>(1), submission.array(1).dtype()},
        statistics(submission.data<T>(2)),
        count(submission.array(0).extent(0)),
        classes(submission.array(0).extent(1)),
        share(ceil_div(kTaskElements, classes + kLanes)),
        ignored(submission.params<Ignored>()) {}

  [[nodiscard]] int64_t tasks() const { return ceil_div(count, share); }
  [[nodiscard]] bool is_ignored(int64_t label) const {
    return ignored.any && label == ignored.label;
  }
  [[nodiscard]] bool is_class(int64_t label) const { return label >= 0 && label < classes; }

  template <typename Row>
  PYNEEDLE_INLINE void summarize(const Row& row) const {
    const T* line = logits + (row.index() * classes);
    const T top = row.fold(
        -simd::kInfinity<T>, [](auto a, auto b) { return simd::maximum(a, b); },
        [&](auto lanes) { return lanes.load(line); });
    const T total = row.sum([&](auto lanes) { return simd::bounded_exp(lanes.load(line) - top); });
    if (!row.leads()) return;
    statistics[2 * row.index()] = top;
    statistics[(2 * row.index()) + 1] = sycl::log(total);
  }

  /// Of a row that has been summarized.
  [[nodiscard]] PYNEEDLE_INLINE Tally<T> tally(int64_t row) const {
    const int64_t label = labels[row];
    if (is_ignored(label)) return {};
    if (!is_class(label)) return {std::numeric_limits<T>::quiet_NaN(), 1, row};
    return {statistics[2 * row] - logits[(row * classes) + label] + statistics[(2 * row) + 1], 1};
  }

  [[nodiscard]] PYNEEDLE_INLINE Tally<T> tally_all() const {
    RunningTally<T> total;
#pragma nounroll
    for (int64_t row = 0; row < count; ++row) total.add(tally(row));
    return total.value();
  }

  PYNEEDLE_INLINE void average(Tally<T> total, T* loss, IndexFault* fault) const {
    if (total.first_bad_row != Tally<T>::kNoRow) {
      labels.report(fault, IndexFault::Kind::label, total.first_bad_row, classes);
    }
    statistics[2 * count] = T(total.counted);
    *loss = total.loss / T(total.counted);
  }

  template <typename Row>
  PYNEEDLE_INLINE void gradient(const Row& row, T scale, T* to) const {
    using V = typename Row::V;
    const int64_t at = row.index() * classes;
    const int64_t label = labels[row.index()];
    const bool counts = is_class(label) && !is_ignored(label);
    const T top = statistics[2 * row.index()];
    const T log_sum = statistics[(2 * row.index()) + 1];
    row.write(to + at, [&](auto lanes) {
      const V softmax = simd::bounded_exp(lanes.load(logits + at) - top - log_sum);
      return counts ? softmax * scale : V(0);
    });
    row.await_writes();
    if (counts && row.leads()) to[at + label] -= scale;
  }
};

/// GPU schedule of forward: each team takes `rounds` sets of rows and leaves their tally, which a
/// second kernel adds up. A small batch is one team, and needs no second kernel.
struct TallySplit {
  static constexpr int64_t kMostTasks = 16 * kBusyTeams;
  static constexpr int64_t kSmallRounds = 4;

  TeamRowSplit rows;
  int64_t rounds;
  int64_t tasks;

  explicit TallySplit(const Array& logits)
      : rows(logits.extent(0), logits.extent(1), logits.dtype()),
        rounds(rows.teams() <= kSmallRounds && rows.members < kTeamSize
                   ? rows.teams()
                   : ceil_div(rows.teams(), kMostTasks)),
        tasks(rounds == 0 ? 1 : ceil_div(rows.teams(), rounds)) {}

  [[nodiscard]] Scratch scratch() const {
    const std::size_t bytes = tasks == 1 ? 0 : tasks * sizeof(Tally<double>);
    return {bytes, bytes};
  }
};

template <typename T>
void submit_team_forward(const Submission& submission, const Rows<T>& rows, T* loss,
                         IndexFault* fault) {
  const TallySplit split(submission.array(0));
  Tally<T>* partials = submission.scratch<Tally<T>>().data();
  dispatch_team_lanes<T>(submission, rows.classes, [&]<typename Lanes>() {
    const auto run = [&](int64_t tasks, int64_t rounds, int64_t partial_count) {
      const auto body = [=](const Team<kTeamSize>& team, int64_t task, T* local) {
        RunningTally<T> own;
#pragma nounroll
        for (int64_t round = 0; round < rounds; ++round) {
          const TeamRow<T, Lanes> row(team, split.rows, (task * rounds) + round, local);
          rows.summarize(row);
          if (row.leads()) own.add(rows.tally(row.index()));
        }
        Tally<T> total = own.value();
#pragma unroll 4
        for (int64_t i = team.member(); i < partial_count; i += kTeamSize) {
          total = total + partials[i];
        }
        total = team_fold(team, local, total, kTeamSize, 1, std::plus<>());
        if (team.member() == 0 && tasks > 1) partials[task] = total;
        if (team.member() == 0 && tasks == 1) rows.average(total, loss, fault);
      };
      submission.for_each_team<T, kTeamSize, kResidentTeams<Lanes>>(
          tasks, kFoldElements<T, Tally<T>>, body);
    };
    run(split.tasks, split.rounds, 0);
    if (split.tasks > 1) run(1, 0, split.tasks);
  });
}

void submit_forward(const Submission& submission) {
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const Rows<T> rows(submission);
    T* loss = submission.data<T>(3);
    IndexFault* fault = submission.fault();
    if (submission.on_gpu_schedule()) return submit_team_forward(submission, rows, loss, fault);
    const auto run = [&](int64_t tasks, bool summarize, bool average) {
      submission.for_each_task(tasks, [=](int64_t task) {
        const int64_t end = summarize ? smaller((task + 1) * rows.share, rows.count) : 0;
        for (int64_t row = task * rows.share; row < end; ++row) {
          rows.summarize(TaskRow<T>{row, rows.classes, task});
        }
        if (average) rows.average(rows.tally_all(), loss, fault);
      });
    };
    const bool is_small = rows.tasks() <= 1;
    if (!is_small) run(rows.tasks(), true, false);
    run(1, is_small, true);
  });
}

void submit_backward(const Submission& submission) {
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const Rows<T> rows(submission);
    const T* grad = submission.data<T>(3);
    T* out = submission.data<T>(4);
    const auto scale = [=] { return *grad / rows.statistics[2 * rows.count]; };
    if (submission.on_gpu_schedule()) {
      return submit_team_rows<T>(submission, rows.count, rows.classes,
                                 [=](const auto& row) { rows.gradient(row, scale(), out); });
    }
    submission.for_each_task(rows.tasks(), [=](int64_t task) {
      const T task_scale = scale();
      const int64_t end = smaller((task + 1) * rows.share, rows.count);
      for (int64_t row = task * rows.share; row < end; ++row) {
        rows.gradient(TaskRow<T>{row, rows.classes, task}, task_scale, out);
      }
    });
  });
}

const Kernel kCrossEntropy{
    .name = "cross_entropy", .submit = submit_forward, .effects = {.checks_indices = true}};
const Kernel kCrossEntropyBackward{"cross_entropy_backward", submit_backward};

Launch record_for(const Kernel& kernel, const Array& logits, const Array& labels,
                  std::optional<int64_t> ignored) {
  if (logits.rank() != 2 || labels.shape() != logits.shape().first(1)) {
    fail("cross-entropy needs logits of shape (N, C) and labels of shape (N,), but got ",
         logits.shape(), " and ", labels.shape());
  }
  const DType dtype = float_dtype("cross-entropy", {&logits});
  // The kernel cannot load labels that are wider than its own floats.
  const DType label_dtype = wider(labels.dtype(), dtype) == dtype ? labels.dtype() : dtype;
  return {.kernel = &kernel,
          .params = Params(Ignored{ignored.has_value(), ignored.value_or(0)}),
          .operands = {reads(contiguous(logits, dtype)), reads(contiguous(labels, label_dtype))}};
}

}  // namespace

CrossEntropyResult cross_entropy(const Array& logits, const Array& labels,
                                 std::optional<int64_t> ignored) {
  Launch record = record_for(kCrossEntropy, logits, labels, ignored);
  CrossEntropyResult result{
      Array::empty(logits.device(), {}, logits.dtype()),
      Array::empty(logits.device(), {(2 * labels.size()) + 1}, logits.dtype())};
  record.operands.insert(record.operands.end(), {writes(result.statistics), writes(result.loss)});
  if (logits.device().info().schedule == Schedule::gpu) {
    record.scratch = TallySplit(logits).scratch();
  }
  launch(std::move(record));
  return result;
}

Array cross_entropy_backward(const Array& grad, const Array& logits, const Array& labels,
                             const Array& statistics, std::optional<int64_t> ignored) {
  Launch record = record_for(kCrossEntropyBackward, logits, labels, ignored);
  require_shape("the gradient of the loss", grad, {});
  require_shape("cross-entropy's statistics", statistics, {(2 * labels.size()) + 1});
  const DType dtype = logits.dtype();
  Array result = Array::empty(logits.device(), logits.shape(), dtype);
  record.operands.insert(record.operands.end(), {reads(contiguous(statistics, dtype)),
                                                 reads(as_dtype(grad, dtype)), writes(result)});
  launch(std::move(record));
  return result;
}

}  // namespace pyneedle
