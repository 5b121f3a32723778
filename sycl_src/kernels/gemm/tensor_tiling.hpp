#pragma once

// The tiles of the product on tensor cores, and what its record must reserve.

#include "kernels/gemm/gpu_tiling.hpp"
#include "kernels/gemm/tensor_path.hpp"

namespace pyneedle::gemm::tensor {

/// A warp's tile is 8 x 4 times a member's. The first also serves where tensor cores have failed.
inline constexpr gpu::Tile kNarrowTiles[] = {
    {64, 64, 32, 4, 8, 2, true, 1.2, 64},
    {128, 64, 32, 8, 8, 2, false, 4.5, 128},
    {128, 128, 32, 8, 16, 2, false, 6, 128},
};
inline constexpr gpu::Tile kTf32Tiles[] = {{128, 128, 16, 8, 16, 2, false, 2.5, 64}};

/// The values of an aligned run. An operand that is not made of such runs is `ragged`.
inline int run_for(DType factors) { return 16 / static_cast<int>(item_size(factors)); }

/// Whether a float32 product runs on tensor cores. A ragged one stays in full float32.
inline bool takes_tf32(const Shape& shape) { return shape.tf32 && !shape.ragged; }

/// With at most `max_splits` parts of the depth, unless it is so long that it needs more.
gpu::Tiling choose_tiling(Device& device, DType factors, const Shape& shape, int64_t max_splits);

/// The float32 sums of the depth's parts. Only a very deep product cannot do without them.
Scratch scratch_for(Device& device, DType factors, const Shape& shape);

}  // namespace pyneedle::gemm::tensor
