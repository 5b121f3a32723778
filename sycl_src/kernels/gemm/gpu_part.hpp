#pragma once

// What the GPU schedule's two products share: which part of a product a team takes, and how the
// parts of a depth are added.

#include "kernels/gemm/gpu_slice.hpp"
#include "kernels/gemm/output.hpp"

namespace pyneedle::gemm::gpu {

/// One task's part of a product.
template <typename Problem>
struct Part {
  decltype(std::declval<Problem>().batch(0)) batch;
  SliceOrigin a;
  SliceOrigin b;
  int64_t split;

  /// For a tile of `Rows` x `Columns`, after earlier kernels took `earlier_splits` of the depth.
  template <int Rows, int Columns>
  static PYNEEDLE_INLINE Part of(const Problem& problem, int64_t columns, const Tiling& tiling,
                                 int64_t task, int64_t earlier_splits = 0) {
    const int64_t column = task % tiling.column_tasks * Columns;
    task /= tiling.column_tasks;
    const int64_t row = task % tiling.row_tasks * Rows;
    task /= tiling.row_tasks;
    const int64_t split = task % tiling.splits;
    const int64_t first = (earlier_splits + split) * tiling.task_depth;
    const auto batch = problem.batch(task / tiling.splits);
    return {batch,
            {row, first, at_most(batch.rows - row, Rows)},
            {column, first, at_most(columns - column, Columns)},
            split};
  }
};

/// Adds `count` partial results, always in the same order, and stores the sum to `output`.
template <typename T>
void submit_finish(const Submission& submission, const Output<T>& output, const Sum<T>* partials,
                   int64_t count);

}  // namespace pyneedle::gemm::gpu
