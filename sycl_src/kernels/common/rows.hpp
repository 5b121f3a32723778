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
};

/// Calls `visit(column, lanes)` for each vector of [first, end). Only the last is partial.
template <typename T, typename Visit>
PYNEEDLE_INLINE void for_each_vector(int64_t first, int64_t end, const Visit& visit) {
  constexpr int64_t kLanes = simd::kLanes<T>;
#pragma nounroll
  for (; first + kLanes <= end; first += kLanes) visit(first, kLanes);
  if (first < end) visit(first, end - first);
}

/// The sum of `term(column, lanes)` over a row, in blocks so that a long row stays accurate.
template <typename T, typename Term>
PYNEEDLE_INLINE T row_sum(int64_t columns, const Term& term) {
  constexpr int64_t kBlock = 4096;
  LongSum<simd::Vec<T>> total;
  for (int64_t start = 0; start < columns; start += kBlock) {
    simd::Vec<T> block = 0;
    for_each_vector<T>(start, smaller(start + kBlock, columns), [&](int64_t i, int64_t lanes) {
      block += padded<T>(term(i, lanes), lanes, 0);
    });
    total.add(block);
  }
  return simd::sum(total.value());
}

/// A row, as the task that owns it sees it. Terms take the lanes to load, and give a vector.
template <typename T>
struct TaskRow {
  using V = simd::Vec<T>;
  /// Whether one work-item has the whole row, and its task's rows in order.
  static constexpr bool kHasOneOwner = true;

  int64_t row;
  int64_t columns;
  int64_t task;

  [[nodiscard]] PYNEEDLE_INLINE int64_t index() const { return row; }
  /// Whether this work-item is the one to store what the row has only one of.
  [[nodiscard]] PYNEEDLE_INLINE bool leads() const { return true; }
  /// After it, the leader may read what `write` stored.
  PYNEEDLE_INLINE void await_writes() const {}

  template <typename Combine, typename Term>
  [[nodiscard]] PYNEEDLE_INLINE T fold(T identity, const Combine& combine, const Term& term) const {
    V total = identity;
    for_each_vector<T>(0, columns, [&](int64_t i, int64_t lanes) {
      total = combine(total, padded<T>(term(TaskLanes<T>{i, lanes}), lanes, identity));
    });
    return simd::fold<T, simd::kLanes<T>>(total, combine);
  }

  template <typename Term>
  [[nodiscard]] PYNEEDLE_INLINE T sum(const Term& term) const {
    return row_sum<T>(columns,
                      [&](int64_t i, int64_t lanes) { return term(TaskLanes<T>{i, lanes}); });
  }

  template <typename Compute>
  PYNEEDLE_INLINE void write(T* out, const Compute& compute) const {
    for_each_vector<T>(0, columns, [&](int64_t i, int64_t lanes) {
      simd::store(out + i, compute(TaskLanes<T>{i, lanes}), lanes);
    });
  }
};

/// Queues `body(row)` for every row, under the device's schedule.
template <typename T, typename Body>
void submit_rows(const Submission& submission, const RowSplit& split, const Body& body) {
  if (submission.on_gpu_schedule()) {
    return submit_team_rows<T>(submission, split.rows, split.columns, body);
  }
  if (split.columns == 0) return;
  submission.for_each_task(split.tasks(), [=](int64_t task) {
    const int64_t end = smaller((task + 1) * split.task_rows, split.rows);
    for (int64_t row = task * split.task_rows; row < end; ++row) {
      body(TaskRow<T>{row, split.columns, task});
    }
  });
}

}  // namespace pyneedle
