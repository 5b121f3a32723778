#pragma once

// The CPU schedule of a column kernel (kernels/common/column_sums.hpp) on a matrix that is stored
// as NCHW is: a *plane* of one column's rows, then one of the next column's, and so on. A task owns
// a column, and a vector holds neighbouring rows of it.

#include "kernels/common/columns.hpp"

namespace pyneedle {

/// One column in every lane.
template <typename T>
struct RepeatedLanes {
  using V = simd::Vec<T>;

  int64_t column;

  [[nodiscard]] PYNEEDLE_INLINE V load(const T* row) const { return row[column]; }
  PYNEEDLE_INLINE void store(T* row, V value) const { row[column] = value.s0; }
};

/// `rows` vectors from offset `first`; or, for the end of a plane, as many single values.
template <typename T, bool HasVectors>
struct PlaneBlock {
  using V = simd::Vec<T>;
  static constexpr int64_t kStep = HasVectors ? simd::kLanes<T> : 1;

  RepeatedLanes<T> lanes;
  int64_t first;
  int64_t rows;

  template <typename Visit>
  PYNEEDLE_INLINE void for_each(const Visit& visit) const {
#pragma nounroll
    for (int64_t at = first; at < first + (rows * kStep); at += kStep) visit(at);
  }

  template <typename In>
  [[nodiscard]] PYNEEDLE_INLINE V load(In from, int64_t at) const {
    return HasVectors ? simd::load<T>(from + at) : V(T(from[at]));
  }
};

/// A whole plane, as a block to apply sums to. Its rows are named by the lanes that hold them.
template <typename T>
struct WholePlane {
  RepeatedLanes<T> lanes;
  int64_t first;
  int64_t length;

  template <typename In>
  [[nodiscard]] PYNEEDLE_INLINE simd::Vec<T> load(In from, TaskLanes<T> rows) const {
    return rows.load(from + first);
  }

  template <typename Out, typename Compute>
  PYNEEDLE_INLINE void write(Out out, const Compute& compute) const {
    for_each_vector<T>(0, length, [&](TaskLanes<T> rows) PYNEEDLE_INLINE_LAMBDA {
      rows.store(out + first, compute(rows));
    });
  }
};

/// Merges the sums of any number of blocks pairwise, as they come.
template <typename V, typename Body>
class PairwiseSums {
 public:
  struct Summary {
    ColumnSums<V> sums;
    int64_t rows = 0;
  };

  static PYNEEDLE_INLINE Summary merge(const Summary& a, const Summary& b) {
    if (b.rows == 0) return a;
    return {Body::merge(a.sums, a.rows, b.sums, b.rows), a.rows + b.rows};
  }

  PYNEEDLE_INLINE void add(Summary block) {
    // Like a carry in binary counting, it merges with as many blocks as it stands for.
    for (int64_t carries = count_++; (carries & 1) != 0; carries >>= 1) {
      block = merge(stack_[--depth_], block);
    }
    stack_[depth_++] = block;
  }

  /// Leaves it empty.
  PYNEEDLE_INLINE Summary take() {
    Summary total;
    while (depth_ > 0) total = merge(stack_[--depth_], total);
    count_ = 0;
    return total;
  }

 private:
  static constexpr int kMaxDepth = 40;

  Summary stack_[kMaxDepth];
  int64_t count_ = 0;
  int depth_ = 0;
};

template <typename T, typename Body>
struct PlaneTask {
  using V = simd::Vec<T>;
  using Running = PairwiseSums<V, Body>;
  using Summary = typename Running::Summary;
  static constexpr int64_t kLanes = simd::kLanes<T>;
  static constexpr int64_t kBlockVectors = 32;

  Body body;
  ColumnSplit split;
  int64_t plane;
  int64_t task_columns;
  unsigned phases;

  /// Calls `visit(offset)` for each plane of a column.
  template <typename Visit>
  PYNEEDLE_INLINE void for_each_plane(int64_t column, const Visit& visit) const {
    const int64_t end = split.rows * split.columns;
    for (int64_t at = column * plane; at < end; at += split.columns * plane) visit(at);
  }

  template <typename Visit>
  PYNEEDLE_INLINE void for_each_block(RepeatedLanes<T> lanes, const Visit& visit) const {
    const int64_t vectors = plane / kLanes;
    for_each_plane(lanes.column, [&](int64_t at) PYNEEDLE_INLINE_LAMBDA {
      for (int64_t done = 0; done < vectors; done += kBlockVectors) {
        visit(PlaneBlock<T, true>{lanes, at + (done * kLanes),
                                  smaller(kBlockVectors, vectors - done)});
      }
      if (plane % kLanes != 0) {
        visit(PlaneBlock<T, false>{lanes, at + (vectors * kLanes), plane % kLanes});
      }
    });
  }

  /// Merges the lanes as a tree, into the first.
  static PYNEEDLE_INLINE Summary merge_lanes(Summary total) {
#pragma unroll
    for (int64_t lanes = kLanes; lanes > 1; lanes /= 2) {
      Summary even = total;
      Summary odd = total;
      even.sums.first.lo = total.sums.first.even;
      even.sums.second.lo = total.sums.second.even;
      odd.sums.first.lo = total.sums.first.odd;
      odd.sums.second.lo = total.sums.second.odd;
      total = Running::merge(even, odd);
    }
    return total;
  }

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    Running of_vectors;
    Running of_ends;
    const int64_t end = smaller((task + 1) * task_columns, split.columns);
    for (int64_t column = task * task_columns; column < end; ++column) {
      const RepeatedLanes<T> lanes{column};
      Summary total;
      if ((phases & kSummarize) != 0) {
        for_each_block(lanes, [&](const auto& block) PYNEEDLE_INLINE_LAMBDA {
          (block.kStep == 1 ? of_ends : of_vectors).add({body.summarize(block), block.rows});
        });
        total = Running::merge(merge_lanes(of_vectors.take()), of_ends.take());
      }
      if ((phases & kFinish) != 0) body.finish(lanes, total.sums);
      if ((phases & kApply) != 0) {
        const auto terms = body.stored_terms(lanes);
        for_each_plane(column, [&](int64_t at) PYNEEDLE_INLINE_LAMBDA {
          body.apply(WholePlane<T>{lanes, at, plane}, terms);
        });
      }
    }
  }
};

template <typename T, typename Body>
void submit_planes(const Submission& submission, const ColumnSplit& split, int64_t plane,
                   const Body& body, unsigned phases) {
  const int64_t task_columns = ceil_div(ColumnSplit::kChunkElements, split.rows);
  submission.for_each_task(ceil_div(split.columns, task_columns),
                           PlaneTask<T, Body>{body, split, plane, task_columns, phases});
}

}  // namespace pyneedle
