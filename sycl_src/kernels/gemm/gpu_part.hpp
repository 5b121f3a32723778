#pragma once

// What the GPU schedule's two products share: which part of a product a team takes, and how the
// parts of a depth are added.

#include "kernels/gemm/gpu_slice.hpp"
#include "launch/submission.hpp"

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
template <typename T, typename Out>
void submit_sum_of_splits(const Submission& submission, const Out& output, const T* partials,
                          int64_t count) {
  // Loads in flight for each work-item. A small result with many splits has few work-items.
  constexpr int kAhead = 8;
  const int64_t size = submission.array(0).size();
  const int64_t features = submission.array(0).extent(-1);
  submission.for_each_item(size, [=](int64_t i) {
    T sum = 0;
#pragma nounroll
    for (int64_t first = 0; first < count; first += kAhead) {
      T parts[kAhead];
#pragma unroll
      for (int j = 0; j < kAhead; ++j) {
        parts[j] = first + j < count ? partials[((first + j) * size) + i] : T(0);
      }
      sum += ((parts[0] + parts[1]) + (parts[2] + parts[3])) +
             ((parts[4] + parts[5]) + (parts[6] + parts[7]));
    }
    output.store_one(sum, i, output.bias != nullptr ? i % features : 0);
  });
}

}  // namespace pyneedle::gemm::gpu
