#pragma once

// The schedule of kernels that sum down the columns of a dense matrix and then use the sums:
// batch norm, and the bias gradient. A Body has, for one vector of columns:
//
//   ColumnSums<T> summarize(first_row, rows, column, lanes)   over at most kSummaryRows rows
//   static ColumnSums<T> merge(a, a_rows, b, b_rows)
//   void finish(column, lanes, sums)                          once, with the sums of all rows
//   void apply(first_row, rows, column, lanes)                after finish

#include "kernels/common/simd.hpp"
#include "launch/submission.hpp"

namespace pyneedle {

inline constexpr int64_t kSummaryRows = 16;

template <typename T>
struct ColumnSums {
  simd::Vec<T> first = 0;
  simd::Vec<T> second = 0;
};

/// The `merge` of a Body whose sums simply add.
template <typename T>
struct AddsColumnSums {
  static PYNEEDLE_INLINE ColumnSums<T> merge(ColumnSums<T> a, int64_t /*a_rows*/, ColumnSums<T> b,
                                             int64_t /*b_rows*/) {
    return {a.first + b.first, a.second + b.second};
  }
};

/// Cuts the matrix into tasks. It depends on the shape alone, so the sums repeat bit for bit.
struct ColumnSplit {
  static constexpr int64_t kSpan = 256;
  static constexpr int64_t kChunkElements = 32768;
  static constexpr int64_t kMaxChunks = 256;

  int64_t rows;
  int64_t columns;
  int64_t chunk_rows;
  int64_t chunks;
  int64_t spans;

  ColumnSplit(int64_t row_count, int64_t column_count)
      : rows(row_count),
        columns(column_count),
        chunk_rows(round_up(larger(kChunkElements / std::clamp<int64_t>(columns, 16, kSpan),
                                   ceil_div(rows, kMaxChunks)),
                            kSummaryRows)),
        chunks(larger(ceil_div(rows, chunk_rows), 1)),
        spans(ceil_div(columns, kSpan)) {}

  /// Room for each chunk's sums. A single chunk keeps them to itself.
  [[nodiscard]] Scratch scratch(DType dtype) const {
    const int64_t values = chunks == 1 ? 0 : 2 * chunks * round_up(columns, 16);
    const auto bytes = static_cast<std::size_t>(values * item_size(dtype));
    return {bytes, bytes};
  }
};

enum ColumnPhase : std::uint8_t { kSummarize = 1, kFinish = 2, kApply = 4 };

template <typename T, typename Body>
struct ColumnTask {
  static constexpr int kLanes = simd::kLanes<T>;

  Body body;
  ColumnSplit split;
  T* partials;
  unsigned phases;
  bool has_sums;

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    const int64_t chunk = task / split.spans;
    const int64_t left = task % split.spans * ColumnSplit::kSpan;
    const int64_t right = smaller(left + ColumnSplit::kSpan, split.columns);
    const int64_t top = chunk * split.chunk_rows;
    const int64_t bottom = smaller(top + split.chunk_rows, split.rows);
    ColumnSums<T> sums[ColumnSplit::kSpan / kLanes];

    // Blocks of a few rows by the whole span keep the walk close to memory order.
    const auto for_each_block = [&](const auto& visit) {
      for (int64_t row = top; row < bottom; row += kSummaryRows) {
        for (int64_t column = left; column < right; column += kLanes) {
          visit(row, smaller(kSummaryRows, bottom - row), column, right - column);
        }
      }
    };
    if ((phases & kSummarize) != 0) {
      for_each_block([&](int64_t row, int64_t rows, int64_t column, int64_t lanes) {
        ColumnSums<T>& running = sums[(column - left) / kLanes];
        running = Body::merge(running, row - top, body.summarize(row, rows, column, lanes), rows);
      });
    }
    for (int64_t column = left; column < right; column += kLanes) {
      ColumnSums<T> total = sums[(column - left) / kLanes];
      if ((phases & kFinish) != 0) {
        if (has_sums && split.chunks > 1) total = merge_chunks(column);
        body.finish(column, right - column, total);
      } else if ((phases & kSummarize) != 0) {
        simd::store(partial(chunk, column), total.first);
        simd::store(partial(chunk, column) + kLanes, total.second);
      }
    }
    if ((phases & kApply) != 0) {
      for_each_block([&](int64_t row, int64_t rows, int64_t column, int64_t lanes) {
        body.apply(row, rows, column, lanes);
      });
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE T* partial(int64_t chunk, int64_t column) const {
    return partials + (2 * ((column * split.chunks) + (chunk * kLanes)));
  }

  [[nodiscard]] PYNEEDLE_INLINE ColumnSums<T> merge_chunks(int64_t column) const {
    ColumnSums<T> total;
    for (int64_t chunk = 0; chunk < split.chunks; ++chunk) {
      const T* stored = partial(chunk, column);
      const int64_t top = chunk * split.chunk_rows;
      total = Body::merge(total, top, {simd::load(stored), simd::load(stored + kLanes)},
                          smaller(split.chunk_rows, split.rows - top));
    }
    return total;
  }
};

/// Queues the `phases` of `body`: as one kernel when the matrix is a single chunk.
template <typename T, typename Body>
void submit_columns(const Submission& submission, const ColumnSplit& split, const Body& body,
                    unsigned phases) {
  const auto run = [&](unsigned now, int64_t chunks) {
    if (now == 0) return;
    submission.for_each_task(chunks * split.spans,
                             ColumnTask<T, Body>{body, split, submission.scratch<T>().data(), now,
                                                 (phases & kSummarize) != 0});
  };
  if (split.chunks == 1) return run(phases, 1);
  run(phases & kSummarize, split.chunks);
  run(phases & kFinish, 1);
  run(phases & kApply, split.chunks);
}

}  // namespace pyneedle
