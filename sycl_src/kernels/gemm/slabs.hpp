#pragma once

// The GPU schedule's float32 kernels read nothing but float32. So a large 16-bit operand, such as a
// frozen weight, is widened and multiplied a slab at a time, and never exists whole in float32.

#include "kernels/gemm/epilogue.hpp"

namespace pyneedle::gemm {

/// Whether a float32 product of these, with that epilogue, has such an operand.
bool takes_slabs(const Array& a, const Array& b, const Fused& fused);

/// The product in float32, of this `shape`.
Array matmul_in_slabs(const Array& a, const Array& b, const Fused& fused, const Dims& shape);

}  // namespace pyneedle::gemm
