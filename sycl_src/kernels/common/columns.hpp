#pragma once

// The CPU schedule of the kernels that column_sums.hpp describes, and the way into both schedules.

#include "kernels/common/column_sums.hpp"
#include "kernels/common/row_lanes.hpp"
#include "kernels/common/team_columns.hpp"
#include "launch/submission.hpp"

namespace pyneedle {

/// Cuts the matrix into tasks. It depends on the shape alone, so the sums repeat bit for bit.
struct ColumnSplit {
  /// The columns of a task. A tall matrix that is a little wider keeps its rows whole.
  static constexpr int64_t kSpan = 256;
  static constexpr int64_t kMaxSpan = 512;
  /// The rows of a block. Long rows that are not in the cache are read faster a few at a time.
  static constexpr int64_t kBlockRows = 16;
  static constexpr int64_t kStreamedBlockRows = 4;
  static constexpr int64_t kChunkElements = 32768;
  static constexpr int64_t kWantedChunks = 256;
  /// A task merges its blocks one after another, which drifts if they are many.
  static constexpr int64_t kMaxChunkBlocks = 256;

  int64_t rows;
  int64_t columns;
  int64_t matrices;
  int64_t block_rows;
  int64_t chunk_rows;
  int64_t chunks;
  int64_t span;
  int64_t spans;

  ColumnSplit(int64_t row_count, int64_t column_count, int64_t matrix_count = 1)
      : rows(row_count),
        columns(column_count),
        matrices(matrix_count),
        block_rows(columns >= 64 && matrices * rows * columns > 8 * kChunkElements
                       ? kStreamedBlockRows
                       : kBlockRows),
        chunk_rows(round_up(
            larger(kChunkElements / std::clamp<int64_t>(columns, 16, kSpan),
                   smaller(ceil_div(matrices * rows, kWantedChunks), kMaxChunkBlocks * block_rows)),
            kBlockRows)),
        chunks(larger(ceil_div(rows, chunk_rows), 1)),
        span(chunks > 1 && columns <= kMaxSpan ? kMaxSpan : kSpan),
        spans(ceil_div(columns, span)) {}

  [[nodiscard]] int64_t partial_values() const { return 2 * chunks * round_up(columns, 16); }

  /// Room for each chunk's sums. A single chunk keeps them to itself.
  [[nodiscard]] Scratch scratch(const Device& device, DType dtype) const {
    if (device.info().schedule == Schedule::gpu) {
      return TeamColumnSplit(rows, columns, dtype, matrices).scratch();
    }
    const int64_t values = chunks == 1 ? 0 : matrices * partial_values();
    const auto bytes = static_cast<std::size_t>(values * item_size(computed_in(dtype)));
    return {bytes, bytes};
  }
};

/// A few neighbouring rows.
template <typename T>
struct TaskBlock {
  using V = simd::Vec<T>;

  TaskLanes<T> lanes;
  int64_t top;
  int64_t rows;
  int64_t columns;

  template <typename Visit>
  PYNEEDLE_INLINE void for_each(const Visit& visit) const {
#pragma nounroll
    for (int64_t row = top; row < top + rows; ++row) visit(row);
  }

  template <typename In>
  [[nodiscard]] PYNEEDLE_INLINE V load(In from, int64_t row) const {
    return lanes.load(from + (row * columns));
  }

  template <typename Out, typename Compute>
  PYNEEDLE_INLINE void write(Out out, const Compute& compute) const {
    for_each([&](int64_t row) { lanes.store(out + (row * columns), compute(row)); });
  }
};

template <typename T, typename Body>
struct ColumnTask {
  using Sums = ColumnSums<simd::Vec<T>>;
  static constexpr int kLanes = simd::kLanes<T>;

  Body body;
  ColumnSplit split;
  T* partials;
  unsigned phases;
  bool has_sums;

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    const int64_t matrix = task / split.spans % split.matrices;
    const ColumnTask own{for_matrix(body, matrix), split,
                         partials + (split.chunks == 1 ? 0 : matrix * split.partial_values()),
                         phases, has_sums};
    own.run(task / split.spans / split.matrices, task % split.spans * split.span);
  }

  PYNEEDLE_INLINE void run(int64_t chunk, int64_t left) const {
    const int64_t right = smaller(left + split.span, split.columns);
    const int64_t top = chunk * split.chunk_rows;
    const int64_t bottom = smaller(top + split.chunk_rows, split.rows);
    Sums sums[ColumnSplit::kMaxSpan / kLanes];

    // Blocks of a few rows by the whole span keep the walk close to memory order.
    const auto for_each_block = [&](const auto& visit) PYNEEDLE_INLINE_LAMBDA {
      for (int64_t row = top; row < bottom; row += split.block_rows) {
        for_each_vector<T>(left, right, [&](TaskLanes<T> lanes) PYNEEDLE_INLINE_LAMBDA {
          visit(TaskBlock<T>{lanes, row, smaller(split.block_rows, bottom - row), split.columns});
        });
      }
    };
    if ((phases & kSummarize) != 0) {
      for_each_block([&](const TaskBlock<T>& block) PYNEEDLE_INLINE_LAMBDA {
        Sums& running = sums[(block.lanes.first - left) / kLanes];
        running = Body::merge(running, block.top - top, body.summarize(block), block.rows);
      });
    }
    for (int64_t column = left; column < right; column += kLanes) {
      Sums total = sums[(column - left) / kLanes];
      if ((phases & kFinish) != 0) {
        if (has_sums && split.chunks > 1) total = merge_chunks(column);
        body.finish(TaskLanes<T>{column, right - column}, total);
      } else if ((phases & kSummarize) != 0) {
        store_partial(chunk, column, total);
      }
    }
    if constexpr (AppliesColumnSums<Body>) {
      if ((phases & kApply) != 0) {
        for_each_block([&](const TaskBlock<T>& block) PYNEEDLE_INLINE_LAMBDA {
          body.apply(block, body.stored_terms(block.lanes));
        });
      }
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE T* partial(int64_t chunk, int64_t column) const {
    return partials + (2 * ((column * split.chunks) + (chunk * kLanes)));
  }

  [[nodiscard]] PYNEEDLE_INLINE Sums load_partial(int64_t chunk, int64_t column) const {
    return {simd::load(partial(chunk, column)), simd::load(partial(chunk, column) + kLanes)};
  }

  PYNEEDLE_INLINE void store_partial(int64_t chunk, int64_t column, const Sums& sums) const {
    simd::store(partial(chunk, column), sums.first);
    simd::store(partial(chunk, column) + kLanes, sums.second);
  }

  /// Merges pairwise, in place.
  [[nodiscard]] PYNEEDLE_INLINE Sums merge_chunks(int64_t column) const {
    for (int64_t step = 1; step < split.chunks; step *= 2) {
      const int64_t rows = step * split.chunk_rows;
      for (int64_t later = step; later < split.chunks; later += 2 * step) {
        store_partial(
            later - step, column,
            Body::merge(load_partial(later - step, column), rows, load_partial(later, column),
                        smaller(rows, split.rows - (later * split.chunk_rows))));
      }
    }
    return load_partial(0, column);
  }
};

/// Queues the `phases` of `body`: as one kernel when the matrix is a single chunk. Without
/// `OnTeams`, the schedule must be the CPU's.
template <typename T, bool OnTeams = true, typename Body>
void submit_columns(const Submission& submission, const ColumnSplit& split, const Body& body,
                    unsigned phases) {
  if constexpr (OnTeams) {
    if (submission.on_gpu_schedule()) {
      return submit_team_columns<T>(submission, split.rows, split.columns, body, phases,
                                    split.matrices);
    }
  }
  const auto run = [&](unsigned now, int64_t chunks) {
    if (now == 0) return;
    submission.for_each_task(chunks * split.matrices * split.spans,
                             ColumnTask<T, Body>{body, split, submission.scratch<T>().data(), now,
                                                 (phases & kSummarize) != 0});
  };
  if (split.chunks == 1) return run(phases, 1);
  run(phases & kSummarize, split.chunks);
  run(phases & kFinish, 1);
  run(phases & kApply, split.chunks);
}

}  // namespace pyneedle
