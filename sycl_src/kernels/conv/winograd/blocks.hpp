#pragma once

// The tasks for a small weight, all of whose points fit the scratch. A task moves a block of tiles
// to their points and multiplies them in its own workspace, so no tile's points leave their core.

#include "kernels/conv/winograd/products.hpp"

namespace pyneedle::winograd {

/// Every point of the weight, or of its gradient: a point, then a panel of columns, then a channel.
struct WeightPoints {
  float* data;
  int64_t channels;
  int64_t columns;

  [[nodiscard]] PYNEEDLE_INLINE float* panel(int64_t point, int64_t column) const {
    return data + (point * ((channels * columns) + kLine)) + (column * channels);
  }
};

/// A task takes one row of points, for a panel of columns.
template <typename T>
struct WeightToPoints {
  Plan plan;
  WeightPanels<T> weight;
  WeightPoints points;

  [[nodiscard]] int64_t tasks() const { return kSide * ceil_div(points.columns, plan.panel); }

  PYNEEDLE_INLINE void operator()(int64_t task, float* workspace) const {
    const int64_t y = task % kSide;
    const int64_t column = task / kSide * plan.panel;
    const int64_t width = smaller(plan.panel, points.columns - column);
#pragma nounroll
    for (int64_t k = 0; k < points.channels; k += plan.block_depth) {
      const gemm::Block block{k, smaller(plan.block_depth, points.channels - k), column, width};
      weight.transform_down(y, block, workspace);
#pragma nounroll
      for (int x = 0; x < kSide; ++x) {
        weight.transform_across(x, block, workspace,
                                points.panel((y * kSide) + x, column) + (k * width));
      }
    }
  }
};

PYNEEDLE_INLINE Chunk block_of(const Plan& plan, int64_t number) {
  const int64_t tile = number * plan.block_tiles;
  return {tile, smaller(plan.block_tiles, plan.tiles - tile), 0, plan.tiled.channels};
}

template <typename Transform>
PYNEEDLE_INLINE void transform_tiles(const Chunk& block, const Transform& transform) {
#pragma nounroll
  for (int64_t tile = 0; tile < block.tiles; ++tile) transform(tile);
}

/// The output, or the input's gradient. A task takes one block.
template <int Lanes, typename T>
struct BlockTimesWeight {
  Plan plan;
  Dense<T> images;
  WeightPoints weight;
  gemm::Output<T> output;

  [[nodiscard]] int64_t tasks() const { return plan.blocks(); }

  PYNEEDLE_INLINE void operator()(int64_t task, float* workspace) const {
    const Chunk block = block_of(plan, task);
    // Each point's result takes the place of the point before it, which is still in the cache.
    const Points result =
        points_in(workspace, block.tiles, larger(weight.channels, weight.columns));
    const Points source{result.at(0, 1), result.tile_step, result.point_step};
    transform_tiles(block, SourceToPoints<T>{plan, block, images, source});
#pragma nounroll
    for (int point = 0; point < kPoints; ++point) {
#pragma nounroll
      for (int64_t column = 0; column < weight.columns; column += plan.panel) {
        const int64_t width = smaller(plan.panel, weight.columns - column);
        multiply<Lanes>({source.at(0, point), source.tile_step, 1, block.tiles,
                         weight.panel(point, column), weight.channels},
                        width, {result.at(0, point) + column, result.tile_step, false});
      }
    }
    transform_tiles(block, PointsToResult<T>{plan, block, result, output});
  }
};

/// The points of the weight's gradient. A task sums a run of blocks, in scratch of its own.
template <int Lanes, typename T>
struct BlocksTimesGradient {
  Plan plan;
  Dense<T> images;
  Dense<T> grad;
  float* scratch;

  [[nodiscard]] int64_t tasks() const { return plan.splits; }

  PYNEEDLE_INLINE void operator()(int64_t task, float* workspace) const {
    const WeightPoints sums{scratch + (task * plan.weight_elements()), plan.source.channels,
                            plan.tiled.channels};
    const int64_t first = task * plan.blocks() / plan.splits;
#pragma nounroll
    for (int64_t i = first; i < (task + 1) * plan.blocks() / plan.splits; ++i) {
      const Chunk block = block_of(plan, i);
      const Points source = points_in(workspace, block.tiles, sums.channels);
      const PackedPoints packed{source.at(0, kPoints), block, plan.panel};
      transform_tiles(block, SourceToPoints<T>{plan, block, images, source});
      transform_tiles(block, GradientToPoints<T>{plan, grad, packed});
#pragma nounroll
      for (int point = 0; point < kPoints; ++point) {
#pragma nounroll
        for (int64_t column = 0; column < sums.columns; column += plan.panel) {
          const Points panel = packed.panel_at(column);
          multiply<Lanes>({source.at(0, point), 1, source.tile_step, sums.channels,
                           panel.at(0, point), block.tiles},
                          panel.tile_step, {sums.panel(point, column), panel.tile_step, i > first});
        }
      }
    }
  }
};

/// Adds those tasks' sums in order, and stores them as taps. A task takes one channel.
struct SumsToTaps {
  Plan plan;
  WeightPoints sums;
  gemm::Output<float> output;

  PYNEEDLE_INLINE void operator()(int64_t channel) const {
#pragma nounroll
    for (int64_t filter = 0; filter < sums.columns; filter += kLine) {
      const int64_t column = filter / plan.panel * plan.panel;
      const int64_t within =
          (channel * smaller(plan.panel, sums.columns - column)) + filter - column;
      Line totals[kPoints] = {};
#pragma nounroll
      for (int64_t split = 0; split < plan.splits; ++split) {
#pragma nounroll
        for (int point = 0; point < kPoints; ++point) {
          totals[point] +=
              simd::load(sums.panel(point, column) + (split * plan.weight_elements()) + within);
        }
      }
      store_taps(plan, output, channel, filter, [&](int point) { return totals[point]; });
    }
  }
};

}  // namespace pyneedle::winograd
