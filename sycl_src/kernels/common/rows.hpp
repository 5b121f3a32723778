#pragma once

// Kernels that sum along the rows of a dense matrix and then use the sums: softmax, layer norm and
// cross-entropy. Each is written once, for a TaskRow or a TeamRow. Under the CPU schedule, which is
// here, a row belongs to one task, and stays in its cache between the passes.

#include "kernels/common/long_sum.hpp"
#include "kernels/common/row_lanes.hpp"
#include "kernels/common/team_rows.hpp"
#include "launch/submission.hpp"

namespace pyneedle {

/// A memory order with `axis` moved to its end, so that rows run along it.
inline Dims with_innermost(Dims order, int64_t axis) {
  int64_t* found = std::ranges::find(order, axis);
  std::rotate(found, found + 1, order.end());
  return order;
}

/// A row, as the task that owns it sees it. Terms take the lanes to load, and give a vector.
template <typename T>
class TaskRow : public SingleRow<T> {
 public:
  using V = simd::Vec<T>;
  /// Whether one work-item has the whole row, and its task's rows in order.
  static constexpr bool kHasOneOwner = true;

  PYNEEDLE_INLINE TaskRow(int64_t index, int64_t columns, int64_t task)
      : SingleRow<T>(index, columns, true), columns_(columns), task_(task) {}

  [[nodiscard]] PYNEEDLE_INLINE int64_t task() const { return task_; }
  /// After it, the leader may read what `write` stored.
  PYNEEDLE_INLINE void await_writes() const {}

  template <typename Combine, typename Term>
  [[nodiscard]] PYNEEDLE_INLINE T fold(T identity, const Combine& combine, const Term& term) const {
    V total = identity;
    for_each_vector<T>(0, columns_, [&](TaskLanes<T> lanes) PYNEEDLE_INLINE_LAMBDA {
      total = combine(total, padded<T>(term(lanes), lanes.count, identity));
    });
    return simd::fold<T, simd::kLanes<T>>(total, combine);
  }

  /// Two sums in one pass, in blocks so that a long row stays accurate.
  template <typename First, typename Second>
  [[nodiscard]] PYNEEDLE_INLINE SumPair<T> sums(const First& first, const Second& second) const {
    constexpr int64_t kBlock = 4096;
    SumPair<LongSum<V>> total;
    for (int64_t left = 0; left < columns_; left += kBlock) {
      SumPair<V> block{0, 0};
      const int64_t right = smaller(left + kBlock, columns_);
      for_each_vector<T>(left, right, [&](TaskLanes<T> lanes) PYNEEDLE_INLINE_LAMBDA {
        block.first += padded<T>(first(lanes), lanes.count, 0);
        block.second += padded<T>(second(lanes), lanes.count, 0);
      });
      if (columns_ <= kBlock) return {simd::sum(block.first), simd::sum(block.second)};
      total.first.add(block.first);
      total.second.add(block.second);
    }
    return {simd::sum(total.first.value()), simd::sum(total.second.value())};
  }

  template <typename Term>
  [[nodiscard]] PYNEEDLE_INLINE T sum(const Term& term) const {
    return sums(term, [](TaskLanes<T>) { return V(0); }).first;
  }

  template <typename Term>
  [[nodiscard]] PYNEEDLE_INLINE T sum_if(bool wanted, const Term& term) const {
    return wanted ? sum(term) : 0;
  }

  template <typename Out, typename Compute>
  PYNEEDLE_INLINE void write(Out out, const Compute& compute) const {
    for_each_vector<T>(0, columns_, [&](TaskLanes<T> lanes) PYNEEDLE_INLINE_LAMBDA {
      lanes.store(out, compute(lanes));
    });
  }

 private:
  int64_t columns_;
  int64_t task_;
};

/// Cuts the rows into tasks. It depends on the shape alone, so sums repeat bit for bit.
struct RowSplit {
  static constexpr int64_t kTaskElements = 16384;
  static constexpr int64_t kMaxTasks = 256;

  int64_t rows;
  int64_t columns;
  int64_t task_rows;

  RowSplit(int64_t row_count, int64_t column_count, int64_t least_rows = 1,
           int64_t most_rows = std::numeric_limits<int64_t>::max())
      : rows(row_count),
        columns(column_count),
        task_rows(std::clamp(larger(kTaskElements / (columns + 16), ceil_div(rows, kMaxTasks)),
                             least_rows, most_rows)) {}

  [[nodiscard]] int64_t tasks() const { return ceil_div(rows, task_rows); }

  /// Calls `body(row)` for each row of one task.
  template <typename T, typename Body>
  PYNEEDLE_INLINE void run(int64_t task, const Body& body) const {
    const int64_t end = smaller((task + 1) * task_rows, rows);
    for (int64_t row = task * task_rows; row < end; ++row) body(TaskRow<T>(row, columns, task));
  }
};

/// Queues `body(row)` for every row, under the device's schedule. Without `OnTeams`, that must be
/// the CPU's.
template <typename T, bool OnTeams = true, typename Body>
void submit_rows(const Submission& submission, const RowSplit& split, const Body& body) {
  if constexpr (OnTeams) {
    if (submission.on_gpu_schedule()) {
      return submit_team_rows<T>(submission, split.rows, split.columns, body);
    }
  }
  if (split.columns == 0) return;
  submission.for_each_task(split.tasks(), [=](int64_t task) { split.run<T>(task, body); });
}

}  // namespace pyneedle
