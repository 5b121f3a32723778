#pragma once

#include <optional>
#include <span>

#include "kernels/gemm/shape.hpp"
#include "launch/launch.hpp"

namespace pyneedle::gemm::gpu {

/// Neighbouring values that a work-item moves at once.
inline constexpr int kRun = 4;

/// A team's tile of the result, and each member's tile in registers.
struct Tile {
  int rows;
  int columns;
  /// The depth of the slices of A and B that are in local memory at a time.
  int depth;
  int member_rows;
  int member_columns;
  /// Teams that share one compute unit, which bounds a member's registers.
  int resident;
  /// Whether it loads value by value, and so can read `ragged` operands.
  bool general;
  /// An estimate of the inner loop's rate, as a multiple of a compute unit's float32 peak.
  double efficiency;
  /// Filling the pipeline and storing the tile cost as much as this much more depth.
  double overhead_depth = 32;

  [[nodiscard]] constexpr int members() const {
    return (rows / member_rows) * (columns / member_columns);
  }
};

/// float64 uses only the first.
inline constexpr Tile kTiles[] = {
    {64, 64, 16, 4, 4, 2, true, 0.5},
    {128, 64, 8, 8, 8, 3, false, 0.75},
    {128, 128, 8, 8, 8, 2, false, 0.8},
};
inline constexpr int kTileCount = std::size(kTiles);

/// How a product is cut into the tasks of teams.
struct Tiling {
  int tile;
  int64_t row_tasks;
  int64_t column_tasks;
  int64_t splits;
  int64_t task_depth;

  [[nodiscard]] int64_t tasks(const Shape& shape) const {
    return shape.batches * splits * row_tasks * column_tasks;
  }
};

/// The most scratch that a product prefers for the sums of its depth's parts.
inline constexpr int64_t kMaxScratchBytes = int64_t{32} << 20;

/// How many parts a depth may have. The least wins if they conflict.
struct SplitRange {
  int64_t least;
  int64_t most;
};

/// The tiling that is estimated to be the fastest. The first tile must be able to read `shape`.
Tiling choose_tiling(const DeviceInfo& device, std::span<const Tile> tiles, const Shape& shape,
                     SplitRange splits);

/// The same among kTiles, with at most `max_splits` parts of the depth.
Tiling choose_tiling(const DeviceInfo& device, DType dtype, const Shape& shape, int64_t max_splits);

/// The most depth that a member adds up in its registers. A task with more takes several kernels.
int64_t longest_run(const Shape& shape);

/// A product can do without the scratch for splitting its depth.
Scratch scratch_for(const DeviceInfo& device, DType dtype, const Shape& shape);

/// Overrides the choice for every product that allows the tile, so that tests reach each one.
struct ForcedTiling {
  int tile;
  int64_t splits;
};
void force_tiling(std::optional<ForcedTiling> forced);

}  // namespace pyneedle::gemm::gpu
