#pragma once

// The CPU schedule of the product behind matmul, Linear and conv. One work-item owns a large tile
// of the result. It packs panels of B and blocks of A into its local memory, and multiplies them in
// a register tile. It needs no barrier.
//
// A Problem says where the operands come from. `problem.batch(i)` gives an object with:
//
//   rows, depth        at most those of the Shape
//   a                  A, or its transpose if it lies so, with a `copy` like Matrix's
//   b                  B, with a `pack_panel` and a `has_contiguous_rows` like Matrix's
//   row_offset(row)    where that row of the result starts
//   bias_offset        the bias of the batch's first column

#include "kernels/gemm/cpu_packing.hpp"
#include "kernels/gemm/cpu_stores.hpp"
#include "kernels/gemm/passes.hpp"

namespace pyneedle::gemm {

template <typename Tile, typename Problem, typename Store>
struct Task {
  using Word = typename Tile::Word;
  using Writer = typename Store::Writer;
  static constexpr int kPanel = panel_vectors(Tile::kLanes) * Tile::kLanes;

  Problem problem;
  Shape shape;
  Tiling tiling;
  Store store;
  int64_t pass;

  /// A block of the depth.
  struct Span {
    int64_t first;
    int64_t depth;
  };

  PYNEEDLE_INLINE void operator()(int64_t task, typename Tile::Sum* workspace) const {
    const int64_t column = task % tiling.column_tasks * tiling.task_columns;
    task /= tiling.column_tasks;
    const int64_t row = task % tiling.row_tasks * tiling.task_rows;
    task /= tiling.row_tasks;
    const int64_t split = task % tiling.splits;
    const auto batch = problem.batch(task / tiling.splits);
    const Block tile{row, smaller(tiling.task_rows, batch.rows - row), column,
                     smaller(tiling.task_columns, shape.columns - column)};
    if (tile.rows <= 0) return;

    int64_t k = smaller(((pass * tiling.splits) + split) * tiling.task_depth, batch.depth);
    const int64_t end = smaller(k + tiling.task_depth, batch.depth);
    // An empty depth still makes one block, which stores zeros and the epilogue.
    for (Stage stage{tile, batch.bias_offset, split, 0, false}; !stage.is_last; ++stage.index) {
      const Span span{k, smaller(tiling.block_depth, end - k)};
      k += span.depth;
      stage.is_last = k >= end;
      multiply_block(batch, tile, span, store.begin(stage, tiling, workspace + tiling.sums_start),
                     reinterpret_cast<Word*>(workspace));
    }
  }

  /// B's panels stay in L2, and each few rows of A in L1 while they meet every panel.
  template <typename Batch>
  PYNEEDLE_INLINE void multiply_block(const Batch& batch, const Block& tile, Span span,
                                      const Writer& writer, Word* panels) const {
    pack_panels<Tile>(batch.b, {span.first, span.depth, tile.column, tile.columns}, panels);
    const PackedRows<Tile> a{panels + tiling.a_start, tiling.a_pitch, shape.a_transposed};
    const int64_t words = ceil_div(span.depth, Tile::kTerms);
    const int64_t bottom = tile.row + tile.rows;
#pragma nounroll
    for (int64_t top = tile.row; top < bottom; top += tiling.block_rows) {
      const int64_t rows = smaller(tiling.block_rows, bottom - top);
      if (span.depth > 0) a.pack(batch.a, block_of_a(top, rows, span));
      const int64_t next_rows = smaller(tiling.block_rows, bottom - top - rows);
      Span wanted{span.first, next_rows > 0 ? span.depth : 0};
#pragma nounroll
      for (int64_t i = 0; i < rows; i += kTileRows) {
        Strip strip;
        strip.block = {top + i, smaller(kTileRows, rows - i), tile.column, tile.columns};
#pragma nounroll
        for (int r = 0; r < strip.block.rows; ++r) {
          strip.offsets[r] = batch.row_offset(top + i + r) + tile.column;
        }
        TileOperands<Word> operands = a.operands(i, strip.block.rows, panels, words);
#pragma nounroll
        for (int64_t j = 0; j < tile.columns; j += kPanel, operands.panel += kPanel * words) {
          prefetch_share(batch.a, top + rows, next_rows, wanted);
          writer.multiply(operands, strip, j);
        }
        writer.finish(strip);
      }
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE Block block_of_a(int64_t top, int64_t rows, Span span) const {
    return shape.a_transposed ? Block{span.first, span.depth, top, rows}
                              : Block{top, rows, span.first, span.depth};
  }

  /// Each tile asks for a share of A's next block, so that few misses are in flight at once.
  template <typename Operand>
  PYNEEDLE_INLINE void prefetch_share(const Operand& a, int64_t top, int64_t rows,
                                      Span& wanted) const {
    if constexpr (kIsMatrix<Operand>) {
      if (wanted.depth <= 0) return;
      const int64_t share = smaller(tiling.prefetch_depth, wanted.depth);
      a.prefetch(block_of_a(top, rows, {wanted.first, share}));
      wanted = {wanted.first + share, wanted.depth - share};
    }
  }
};

/// Adds `count` partial results of `size` elements to `out`, always in the same order.
template <typename T>
void submit_partial_sums(const Submission& submission, T* out, const T* partials, int64_t count,
                         int64_t size);

/// Stores the sum of `count` partial results and any addend, rounded once.
void submit_partial_sums(const Submission& submission, const Output<Mixed>& output,
                         const float* partials, int64_t count, int64_t size);

template <typename Tile, typename Problem, typename Store>
void submit_tasks(const Submission& submission, const Task<Tile, Problem, Store>& task) {
  const Tiling& tiling = task.tiling;
  submission.for_each_task_with_workspace<typename Tile::Sum>(
      task.shape.batches * tiling.splits * tiling.row_tasks * tiling.column_tasks,
      tiling.workspace_elements, task);
}

/// How many results of this shape fit `scratch`, if the record's epilogue lets the depth be split.
template <typename T>
int64_t room_for_partials(const Submission& submission, const Shape& shape, std::span<T> scratch) {
  const Epilogue& epilogue = submission.record().epilogue;
  const bool may_split = epilogue.bias == kNoOperand && !epilogue.relu && !epilogue.chain;
  return may_split ? std::ssize(scratch) / shape.result_size() : 0;
}

template <typename Tile, typename Problem>
void submit_direct(const Submission& submission, const Shape& shape, const Problem& problem) {
  using T = typename Tile::Sum;
  const int64_t size = shape.result_size();
  const std::span<T> partials = scratch_after_totals<T>(submission);
  const Tiling tiling(submission.info(), {sizeof(T), Tile::kLanes, 1, false}, shape,
                      1 + room_for_partials(submission, shape, partials));
  submit_passes<T>(submission, tiling.passes, [&](int64_t pass, const Output<T>& output) {
    submit_tasks(submission, Task<Tile, Problem, DirectStore<Tile>>{
                                 problem, shape, tiling, {output, partials.data(), size}, pass});
    if (tiling.splits > 1) {
      submit_partial_sums(submission, output.data, partials.data(), tiling.splits - 1, size);
    }
  });
}

/// Queues a Mixed product, whose finished sums go to `finisher`.
template <typename Problem, typename Finish>
void submit_staged(const Submission& submission, const Shape& shape, const Problem& problem,
                   const Finish& finisher) {
  const int64_t size = shape.result_size();
  const std::span<float> partials = submission.scratch<float>();
  const auto output = Output<Mixed>::of(submission);
  dispatch_tile(submission.record().device(), shape.factors, [&]<typename Tile>() {
    const Tiling tiling(submission.info(), {sizeof(float), Tile::kLanes, Tile::kTerms, true}, shape,
                        room_for_partials(submission, shape, partials));
    submit_tasks(submission,
                 Task<Tile, Problem, StagedStore<Tile, Finish>>{
                     problem, shape, tiling, {output, partials.data(), size, finisher}, 0});
    if (tiling.splits > 1) {
      submit_partial_sums(submission, {output.data}, partials.data(), tiling.splits, size);
    }
  });
}

/// Queues `problem`. The result is operand 0, and the epilogue is the record's, but for a chain.
template <typename T, typename Problem>
void submit(const Submission& submission, const Shape& shape, const Problem& problem) {
  if (shape.result_size() == 0) return;
  if constexpr (std::is_same_v<T, Mixed>) {
    submit_staged(submission, shape, problem, RoundToResult());
  } else if constexpr (std::is_same_v<T, double>) {
    submit_direct<PlainTile<double, 4>>(submission, shape, problem);
  } else {
    dispatch_plain_tile(submission.info(),
                        [&]<typename Tile>() { submit_direct<Tile>(submission, shape, problem); });
  }
}

}  // namespace pyneedle::gemm
