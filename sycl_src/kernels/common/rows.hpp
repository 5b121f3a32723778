#pragma once

// The schedule of kernels that sum along the rows of a dense matrix and then use the sums:
// softmax and layer norm. A row belongs to one task, and stays in its cache between the passes.

#include "kernels/common/simd.hpp"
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

  RowSplit(int64_t row_count, int64_t column_count, int64_t least_rows = 1)
      : rows(row_count),
        columns(column_count),
        task_rows(larger(larger(kTaskElements / (columns + 16), least_rows),
                         ceil_div(rows, kMaxTasks))) {}

  [[nodiscard]] int64_t tasks() const { return ceil_div(rows, task_rows); }
};

/// Queues `body(row, task)` for every row. A task takes its rows in order.
template <typename Body>
void submit_rows(const Submission& submission, const RowSplit& split, const Body& body) {
  if (split.columns == 0) return;
  submission.for_each_task(split.tasks(), [=](int64_t task) {
    const int64_t end = smaller((task + 1) * split.task_rows, split.rows);
    for (int64_t row = task * split.task_rows; row < end; ++row) body(row, task);
  });
}

/// Calls `visit(column, lanes)` for each vector of [first, end). Only the last is partial.
template <typename T, typename Visit>
PYNEEDLE_INLINE void for_each_vector(int64_t first, int64_t end, const Visit& visit) {
  constexpr int64_t kLanes = simd::kLanes<T>;
#pragma nounroll
  for (; first + kLanes <= end; first += kLanes) visit(first, kLanes);
  if (first < end) visit(first, end - first);
}

/// The first `lanes` of `value`, and `fill` in the rest.
template <typename T>
PYNEEDLE_INLINE simd::Vec<T> padded(simd::Vec<T> value, int64_t lanes, T fill) {
  if (lanes == simd::kLanes<T>) return value;
  return simd::lane_numbers<T>() < simd::from_count<T>(lanes) ? value : simd::Vec<T>(fill);
}

/// The sum of `term(column, lanes)` over a row, in blocks so that a long row stays accurate.
template <typename T, typename Term>
PYNEEDLE_INLINE T row_sum(int64_t columns, const Term& term) {
  constexpr int64_t kBlock = 4096;
  simd::Vec<T> total = 0;
  for (int64_t start = 0; start < columns; start += kBlock) {
    simd::Vec<T> block = 0;
    for_each_vector<T>(start, smaller(start + kBlock, columns), [&](int64_t i, int64_t lanes) {
      block += padded<T>(term(i, lanes), lanes, 0);
    });
    total += block;
  }
  return simd::sum(total);
}

}  // namespace pyneedle
