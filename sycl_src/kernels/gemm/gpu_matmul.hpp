#pragma once

// Matmul on the GPU schedule.

#include "kernels/gemm/shape.hpp"
#include "launch/launch.hpp"

namespace pyneedle::gemm::gpu {

/// Whether some matrix of either operand cannot be read in aligned runs.
bool are_ragged(const Array& a, const Array& b);

Scratch matmul_scratch(const Shape& shape, const Array& a, const Array& b);

/// The operands are the result, A and B, and the params a Shape.
void submit_matmul(const Submission& submission);

}  // namespace pyneedle::gemm::gpu
