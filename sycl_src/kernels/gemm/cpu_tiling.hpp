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

/// How a product is cut into tasks, and a task into blocks that fit its local memory.
struct Tiling {
  int64_t task_rows;
  int64_t task_columns;
  int64_t task_depth;
  int64_t row_tasks;
  int64_t column_tasks;
  int64_t splits;
  /// Each takes `task_depth` for every split.
  int64_t passes = 1;

  int64_t block_rows;
  int64_t block_depth;
  /// Elements from one line of the copied block of A to the next.
  int64_t a_pitch;
  int64_t workspace_elements;

  Tiling(const DeviceInfo& device, DType dtype, const Shape& shape, int64_t max_splits);
};

/// Under the device's schedule. A product can do without the scratch for splitting its depth.
Scratch scratch_for(const DeviceInfo& device, DType dtype, const Shape& shape);

}  // namespace pyneedle::gemm
