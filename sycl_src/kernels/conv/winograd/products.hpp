#pragma once

// The tasks that multiply at the 36 points, on the matrix product's register tile.

#include "kernels/conv/winograd/tiles.hpp"
#include "kernels/conv/winograd/weights.hpp"
#include "kernels/gemm/cpu.hpp"

namespace pyneedle::winograd {

/// Where a product goes: rows `pitch` apart, which it replaces or is added to.
struct Sums {
  float* data;
  int64_t pitch;
  bool add;
};

/// Any number of rows, times a panel that is `width` columns wide.
template <int Lanes, int Vectors = gemm::panel_vectors(Lanes)>
PYNEEDLE_INLINE void multiply(gemm::TileOperands<float> operands, int64_t width, Sums to) {
  constexpr int kWidth = Vectors * Lanes;
  if constexpr (kWidth > kLine) {
    if (width < kWidth) return multiply<Lanes, Vectors - 1>(operands, width, to);
  }
#pragma nounroll
  for (; operands.rows > 0; operands.rows -= gemm::kTileRows) {
    alignas(64) float tile[gemm::kTileRows * kWidth];
    gemm::multiply_tile<Lanes, Vectors>(operands, tile, kWidth);
#pragma unroll
    for (int r = 0; r < gemm::kTileRows; ++r) {
      if (r >= operands.rows) continue;
#pragma unroll
      for (int i = 0; i < kWidth; i += Lanes) {
        float* sum = to.data + (r * to.pitch) + i;
        const auto value = simd::load<float, Lanes>(tile + (r * kWidth) + i);
        simd::store(sum, to.add ? value + simd::load<float, Lanes>(sum) : value);
      }
    }
    operands.a += gemm::kTileRows * operands.row_step;
    to.data += gemm::kTileRows * to.pitch;
  }
}

/// The source's points times the weight's. A task takes one row of points, for a block of tiles
/// and a panel of columns.
template <int Lanes, typename T>
struct TimesWeight {
  Plan plan;
  Chunk chunk;
  Points source;
  WeightPanels<T> weight;
  Points result;

  [[nodiscard]] int64_t tasks() const {
    return kSide * ceil_div(chunk.tiles, plan.task_rows) * ceil_div(chunk.columns, plan.panel);
  }

  PYNEEDLE_INLINE void operator()(int64_t task, float* workspace) const {
    const int64_t panels = ceil_div(chunk.columns, plan.panel);
    const int64_t column = task % panels * plan.panel;
    const int64_t y = task / panels % kSide;
    const int64_t tile = task / panels / kSide * plan.task_rows;
    const int64_t tiles = smaller(plan.task_rows, chunk.tiles - tile);
    const int64_t width = smaller(plan.panel, chunk.columns - column);
    float* const panel = weight.spare_panel(workspace);
#pragma nounroll
    for (int64_t k = 0; k < plan.source.channels; k += plan.block_depth) {
      const int64_t depth = smaller(plan.block_depth, plan.source.channels - k);
      const gemm::Block block{k, depth, chunk.column + column, width};
      weight.transform_down(y, block, workspace);
#pragma nounroll
      for (int x = 0; x < kSide; ++x) {
        weight.transform_across(x, block, workspace, panel);
        const int64_t point = (y * kSide) + x;
        multiply<Lanes>({source.at(tile, point) + k, source.tile_step, 1, tiles, panel, depth},
                        width, {result.at(tile, point) + column, result.tile_step, k > 0});
      }
    }
  }
};

/// The input's points times the gradient's, summed over a chunk's tiles. A task takes all the
/// points for a block of channels and a panel of filters, and turns them into taps.
template <int Lanes>
struct TimesGradient {
  Plan plan;
  Points source;
  PackedPoints grad;
  gemm::Output<float> output;

  /// The most tiles that are added up in registers. A longer run would drift.
  static constexpr int64_t kRunTiles = 256;

  [[nodiscard]] int64_t tasks() const {
    return ceil_div(plan.source.channels, plan.task_rows) *
           ceil_div(grad.chunk.columns, plan.panel);
  }

  PYNEEDLE_INLINE void operator()(int64_t task, float* workspace) const {
    const int64_t blocks = ceil_div(plan.source.channels, plan.task_rows);
    const int64_t channel = task % blocks * plan.task_rows;
    const int64_t channels = smaller(plan.task_rows, plan.source.channels - channel);
    const int64_t column = task / blocks * plan.panel;
    const Points panel = grad.panel_at(column);
    const int64_t width = panel.tile_step;
    const int64_t point_step = plan.workspace_elements / kPoints;
#pragma nounroll
    for (int point = 0; point < kPoints; ++point) {
#pragma nounroll
      for (int64_t tile = 0; tile < grad.chunk.tiles; tile += kRunTiles) {
        multiply<Lanes>({source.at(tile, point) + channel, 1, source.tile_step, channels,
                         panel.at(tile, point), smaller(kRunTiles, grad.chunk.tiles - tile)},
                        width, {workspace + (point * point_step), width, tile > 0});
      }
    }
#pragma nounroll
    for (int64_t row = 0; row < channels; ++row) {
#pragma nounroll
      for (int64_t i = 0; i < width; i += kLine) {
        const float* sums = workspace + (row * width) + i;
        store_taps(plan, output, channel + row, grad.chunk.column + column + i,
                   [&](int point) { return simd::load(sums + (point * point_step)); });
      }
    }
  }
};

}  // namespace pyneedle::winograd
