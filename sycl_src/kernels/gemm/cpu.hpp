#pragma once

// The CPU schedule of the product behind matmul, Linear and conv. One work-item owns a large tile
// of the result. It packs panels of B and copies blocks of A into its local memory, and multiplies
// them in a register tile. It needs no barrier.
//
// A Problem says where the operands come from. `problem.batch(i)` gives an object with:
//
//   rows, depth        at most those of the Shape
//   a                  A, or its transpose if it lies so, with a `copy` like Matrix's
//   b                  B, with a `pack_panel` and a `has_contiguous_rows` like Matrix's
//   row_offset(row)    where that row of the result starts
//   bias_offset        the bias of the batch's first column

#include "kernels/gemm/cpu_tiling.hpp"
#include "kernels/gemm/matrix.hpp"
#include "kernels/gemm/passes.hpp"

namespace pyneedle::gemm {

/// Up to kTileRows rows of A, times one panel of B.
template <typename T>
struct TileOperands {
  const T* a;
  int64_t row_step;
  int64_t depth_step;
  int64_t rows;
  const T* panel;
  int64_t depth;
};

/// The innermost loop.
template <int Lanes, int Vectors, typename T>
PYNEEDLE_INLINE void accumulate_tile(const TileOperands<T>& operands,
                                     simd::Vec<T, Lanes> (&sums)[kTileRows][Vectors]) {
  using V = simd::Vec<T, Lanes>;
  const T* a[kTileRows];
#pragma unroll
  for (int r = 0; r < kTileRows; ++r) {
    a[r] = operands.a + (smaller(r, operands.rows - 1) * operands.row_step);
  }
  const T* b = operands.panel;
  const T* const b_end = b + (operands.depth * Vectors * Lanes);
#pragma nounroll
  for (int64_t k = 0; b != b_end; k += operands.depth_step, b += Vectors * Lanes) {
    V line[Vectors];
#pragma unroll
    for (int v = 0; v < Vectors; ++v) line[v] = simd::load<T, Lanes>(b + (v * Lanes));
#pragma unroll
    for (int r = 0; r < kTileRows; ++r) {
      const T value = a[r][k];
#pragma unroll
      for (int v = 0; v < Vectors; ++v) sums[r][v] += value * line[v];
    }
  }
}

/// Leaves the product in `tile`, in rows `pitch` apart.
template <int Lanes, int Vectors, typename T>
PYNEEDLE_INLINE void multiply_tile(const TileOperands<T>& operands, T* tile, int pitch) {
  simd::Vec<T, Lanes> sums[kTileRows][Vectors] = {};
  accumulate_tile<Lanes>(operands, sums);
#pragma unroll
  for (int r = 0; r < kTileRows; ++r) {
#pragma unroll
    for (int v = 0; v < Vectors; ++v) simd::store(tile + (r * pitch) + (v * Lanes), sums[r][v]);
  }
}

template <typename T, int Lanes, typename Problem>
struct Task {
  static constexpr int kPanel = panel_vectors(Lanes) * Lanes;

  Problem problem;
  Shape shape;
  Tiling tiling;
  Output<T> output;
  /// The results of every split but the first, each laid out as the output is.
  T* partials;
  int64_t pass;

  PYNEEDLE_INLINE void operator()(int64_t task, T* workspace) const {
    const int64_t column = task % tiling.column_tasks * tiling.task_columns;
    task /= tiling.column_tasks;
    const int64_t row = task % tiling.row_tasks * tiling.task_rows;
    task /= tiling.row_tasks;
    const int64_t split = task % tiling.splits;
    const auto batch = problem.batch(task / tiling.splits);
    const Block tile{row, smaller(tiling.task_rows, batch.rows - row), column,
                     smaller(tiling.task_columns, shape.columns - column)};
    if (tile.rows <= 0) return;

    Output<T> target = output;
    if (split > 0) {
      target = {partials + ((split - 1) * shape.batches * shape.rows * shape.columns)};
    }
    const int64_t first =
        smaller(((pass * tiling.splits) + split) * tiling.task_depth, batch.depth);
    const int64_t end = smaller(first + tiling.task_depth, batch.depth);
    // An empty depth still makes one block, which stores zeros and the epilogue.
    for (int64_t k = first;; k += tiling.block_depth) {
      const bool last = k + tiling.block_depth >= end;
      target.relu = last && output.relu;
      multiply_block(batch, tile, k, smaller(tiling.block_depth, end - k), target, workspace);
      if (last) return;
      target.bias = nullptr;
      target.addend = target.data;
    }
  }

  template <typename Batch>
  PYNEEDLE_INLINE void multiply_block(const Batch& batch, const Block& tile, int64_t k,
                                      int64_t depth, const Output<T>& target, T* workspace) const {
    T* const panels = workspace;
    T* const a = workspace + (tiling.block_depth * round_up(tile.columns, Lanes));
    // B is read in the order of its memory: a few rows of every panel, or whole columns.
    const int64_t band = batch.b.has_contiguous_rows() ? 8 : depth;
#pragma nounroll
    for (int64_t top = 0; top < depth; top += band) {
#pragma nounroll
      for (int64_t j = 0; j < tile.columns; j += kPanel) {
        const int64_t columns = smaller(kPanel, tile.columns - j);
        batch.b.template pack_panel<Lanes>(
            {k + top, smaller(band, depth - top), tile.column + j, columns},
            panels + (j * depth) + (top * round_up(columns, Lanes)));
      }
    }
    const int64_t row_step = shape.a_transposed ? 1 : tiling.a_pitch;
    const int64_t depth_step = shape.a_transposed ? tiling.a_pitch : 1;
#pragma nounroll
    for (int64_t top = tile.row; top < tile.row + tile.rows; top += tiling.block_rows) {
      const int64_t rows = smaller(tiling.block_rows, tile.row + tile.rows - top);
      if (depth > 0) {
        batch.a.template copy<Lanes>(
            shape.a_transposed ? Block{k, depth, top, rows} : Block{top, rows, k, depth}, a,
            tiling.a_pitch);
      }
#pragma nounroll
      for (int64_t i = 0; i < rows; i += kTileRows) {
        const TileOperands<T> operands{a + (i * row_step),           row_step, depth_step,
                                       smaller(kTileRows, rows - i), panels,   depth};
        multiply_rows(batch, operands, {top + i, operands.rows, tile.column, tile.columns}, target);
      }
    }
  }

  /// A few rows of A, which stay in L1, times every panel.
  template <typename Batch>
  PYNEEDLE_INLINE void multiply_rows(const Batch& batch, TileOperands<T> operands,
                                     const Block& block, const Output<T>& target) const {
    int64_t offsets[kTileRows];
#pragma nounroll
    for (int r = 0; r < block.rows; ++r) offsets[r] = batch.row_offset(block.row + r);
#pragma nounroll
    for (int64_t j = 0; j < block.columns; j += kPanel, operands.panel += kPanel * operands.depth) {
      const int64_t columns = smaller(kPanel, block.columns - j);
      if (columns == kPanel && block.rows == kTileRows) {
        multiply_whole_tile(operands, target, offsets, block.column + j, batch.bias_offset);
        continue;
      }
      alignas(64) T sums[kTileRows * kPanel];
      multiply_panel<panel_vectors(Lanes)>(ceil_div(columns, Lanes), operands, sums);
#pragma nounroll
      for (int r = 0; r < block.rows; ++r) {
        target.template store_row<Lanes>(sums + (r * kPanel), offsets[r] + block.column + j,
                                         batch.bias_offset + block.column + j, columns);
      }
    }
  }

  /// The sums stay in registers until they are stored, which matters where the depth is short.
  static PYNEEDLE_INLINE void multiply_whole_tile(const TileOperands<T>& operands,
                                                  const Output<T>& target, const int64_t* offsets,
                                                  int64_t column, int64_t bias_offset) {
    constexpr int kVectors = panel_vectors(Lanes);
    simd::Vec<T, Lanes> sums[kTileRows][kVectors] = {};
    accumulate_tile<Lanes>(operands, sums);
    const auto for_each = [&](const auto& visit) PYNEEDLE_INLINE_LAMBDA {
#pragma unroll
      for (int i = 0; i < kTileRows * kVectors; ++i) {
        visit(sums[i / kVectors][i % kVectors], offsets[i / kVectors],
              column + (i % kVectors * Lanes));
      }
    };
    if (target.addend != nullptr) {
      for_each([&](auto& sum, int64_t row, int64_t at) {
        sum += simd::load<T, Lanes>(target.addend + row + at);
      });
    }
    if (target.bias != nullptr) {
      for_each([&](auto& sum, int64_t /*row*/, int64_t at) {
        sum += simd::load<T, Lanes>(target.bias + bias_offset + at);
      });
    }
    if (target.relu)
      for_each([](auto& sum, int64_t /*row*/, int64_t /*at*/) { sum = simd::relu(sum); });
    for_each([&](auto& sum, int64_t row, int64_t at) { simd::store(target.data + row + at, sum); });
  }

  template <int Vectors>
  static PYNEEDLE_INLINE void multiply_panel(int64_t vectors, const TileOperands<T>& operands,
                                             T* sums) {
    if constexpr (Vectors > 1) {
      if (vectors < Vectors) return multiply_panel<Vectors - 1>(vectors, operands, sums);
    }
    multiply_tile<Lanes, Vectors>(operands, sums, kPanel);
  }
};

/// Adds `count` partial results of `size` elements to `out`, always in the same order.
template <typename T>
void submit_partial_sums(const Submission& submission, T* out, const T* partials, int64_t count,
                         int64_t size);

/// Queues `problem`. The result is operand 0, and the epilogue is the record's.
template <typename T, typename Problem>
void submit(const Submission& submission, const Shape& shape, const Problem& problem) {
  const int64_t size = shape.batches * shape.rows * shape.columns;
  if (size == 0) return;
  const DType dtype = submission.array(0).dtype();
  const Epilogue& epilogue = submission.record().epilogue;
  const std::span<T> partials = scratch_after_totals<T>(submission);
  const bool may_split = epilogue.bias == kNoOperand && !epilogue.relu;
  const Tiling tiling(submission.info(), dtype, shape,
                      may_split ? 1 + (std::ssize(partials) / size) : 1);

  submit_passes<T>(submission, tiling.passes, [&](int64_t pass, const Output<T>& output) {
    const auto run = [&]<int Lanes>() {
      submission.for_each_task_with_workspace<T>(
          shape.batches * tiling.splits * tiling.row_tasks * tiling.column_tasks,
          tiling.workspace_elements,
          Task<T, Lanes, Problem>{problem, shape, tiling, output, partials.data(), pass});
    };
    if constexpr (std::is_same_v<T, double>) {
      run.template operator()<4>();
    } else if (lanes_for(submission.info(), dtype) == 16) {
      run.template operator()<16>();
    } else {
      run.template operator()<8>();
    }
    if (tiling.splits > 1) {
      submit_partial_sums(submission, output.data, partials.data(), tiling.splits - 1, size);
    }
  });
}

}  // namespace pyneedle::gemm
