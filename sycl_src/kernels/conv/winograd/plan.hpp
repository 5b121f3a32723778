#pragma once

// Winograd's F(4x4, 3x3) for the CPU schedule. A tile of 4 x 4 outputs takes 36 products for each
// channel and filter, where the direct kernel takes 144.
//
// A pass moves a chunk of tiles to their 36 points in scratch, multiplies there, and moves the
// result back. The weight's points are four times its size, so they exist only in local memory.
// If the weight is small, it is the other way round: see blocks.hpp.
//
// Points are float32 whatever the operands are, since the transforms magnify their rounding errors.

#include <optional>

#include "kernels/conv/record.hpp"

namespace pyneedle::winograd {

inline constexpr int kTaps = 3;
inline constexpr int kTile = 4;
inline constexpr int kSide = kTile + kTaps - 1;
inline constexpr int kPoints = kSide * kSide;
/// Floats in a cache line. Channels and filters come in whole lines.
inline constexpr int kLine = 16;

/// The height, width and channels of channels-last images.
struct ImageShape {
  int64_t height;
  int64_t width;
  int64_t channels;
};

/// How one direction is cut into passes that fit the scratch, and a pass into tasks.
struct Plan {
  /// What is read in 6 x 6 squares: the input, or for the input's gradient, the output's.
  ImageShape source;
  /// What is cut into 4 x 4 tiles. Its channels are the columns of the products.
  ImageShape tiled;
  Pair padding;  ///< of the source; it may be negative
  int64_t tiles_down;
  int64_t tiles_across;
  int64_t tiles;

  int64_t lanes;
  int64_t panel;  ///< columns of the register tile
  int64_t chunk_tiles;
  int64_t chunk_columns;
  /// Rows of a task's products: tiles, or for the weight's gradient, channels.
  int64_t task_rows;
  int64_t block_depth;  ///< channels whose weights a task transforms at once
  int64_t workspace_elements;

  /// The scratch holds the source's points, and then those of the tiled side.
  int64_t source_elements;
  int64_t scratch_elements;

  /// If not 0, there are no chunks, and a task takes this many tiles through every step.
  int64_t block_tiles;
  int64_t block_elements;  ///< of its workspace
  /// The tasks among which the weight's gradient shares the blocks.
  int64_t splits;

  [[nodiscard]] int64_t chunks() const { return ceil_div(tiles, chunk_tiles); }
  [[nodiscard]] bool has_blocks() const { return block_tiles > 0; }
  [[nodiscard]] int64_t blocks() const { return ceil_div(tiles, block_tiles); }
  /// Of all the weight's points. A spare line after each spreads them over the cache's sets.
  [[nodiscard]] int64_t weight_elements() const {
    return kPoints * ((source.channels * tiled.channels) + kLine);
  }
};

/// Nothing where Winograd does not apply, or the direct kernel is faster on float32's tile.
std::optional<Plan> plan_for(const DeviceInfo& device, const ConvGeometry& g,
                             ConvDirection direction);

/// Whether it is also faster than the direct `product` on the tile that multiplies pairs of
/// bfloat16.
bool beats_pairs(const Plan& plan, const gemm::Shape& product);

/// Gives a record of the direct kernel to Winograd, if that is faster. PYNEEDLE_WINOGRAD=0 says
/// never, and 1 says whenever there is a plan. The record keeps its name, operands and epilogue,
/// and without scratch it runs as it would have.
bool adopt(Launch& record, ConvDirection direction);

}  // namespace pyneedle::winograd
