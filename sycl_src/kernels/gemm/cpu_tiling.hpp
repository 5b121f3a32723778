#pragma once

#include "kernels/gemm/shape.hpp"
#include "launch/launch.hpp"

namespace pyneedle::gemm {

/// Rows of the register tile. Its columns are one panel of B.
inline constexpr int kTileRows = 6;

/// Lanes of the vectors that the device's schedule uses for `dtype`.
int lanes_for(const DeviceInfo& device, DType dtype);

/// Vectors in a row of the register tile: four with AVX-512's 32 registers, else two.
constexpr int panel_vectors(int lanes) { return lanes == 16 ? 4 : 2; }

/// The size of equal pieces of `total`, each a multiple of `unit` and at most about `most`.
inline int64_t even_piece(int64_t total, int64_t most, int64_t unit) {
  const int64_t pieces = ceil_div(total, larger(most / unit, 1) * unit);
  return round_up(ceil_div(total, pieces), unit);
}

/// Rows of a transposed A that are packed together: as many whole tiles as fit a vector.
constexpr int group_rows(int lanes) { return lanes == 16 ? 2 * kTileRows : kTileRows; }

/// The most rows in a block of a transposed A.
inline constexpr int64_t kMaxTransposedRows = 96;

/// Blocks of a very long depth that are added plainly, before they are settled into a total.
inline constexpr int64_t kRunBlocks = 64;

/// What a Tiling must know of the kernel.
struct TileKind {
  int64_t word_bytes;
  int lanes;
  /// Steps of the depth in a word.
  int terms;
  /// Whether sums are kept in the workspace, rather than in the result.
  bool stages;
};

/// How a product is cut into tasks, and a task into blocks that fit the caches. Depths count the
/// operands' elements, while places and pitches in the workspace count words.
struct Tiling {
  int64_t task_rows;
  int64_t task_columns;
  int64_t task_depth;
  int64_t row_tasks;
  int64_t column_tasks;
  int64_t splits;
  /// Each takes `task_depth` for every split.
  int64_t passes = 1;
  /// Whether the depth is so long that staged sums need totals. They take no further pass.
  bool settles = false;

  int64_t block_rows;
  int64_t block_depth;
  /// How much of the depth of A's next block each tile prefetches.
  int64_t prefetch_depth;

  /// The workspace holds the panels of B, then a block of A, then any staged sums.
  int64_t a_start;
  int64_t a_pitch;
  int64_t sums_start;
  int64_t sums_pitch;
  int64_t workspace_elements;

  Tiling(const DeviceInfo& device, const TileKind& kind, const Shape& shape, int64_t max_splits);

  /// Whether a task has several blocks of the depth.
  [[nodiscard]] bool carries() const { return task_depth > block_depth; }

 private:
  void cut_into_tasks(const DeviceInfo& device, const Shape& shape, int64_t panel,
                      int64_t most_rows, int64_t max_splits);
  void lay_out(const TileKind& kind, const Shape& shape);
};

/// Under the device's schedule. A product can do without the scratch for splitting its depth.
Scratch scratch_for(const DeviceInfo& device, DType dtype, const Shape& shape);

}  // namespace pyneedle::gemm
