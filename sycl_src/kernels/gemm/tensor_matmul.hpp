#pragma once

#include "kernels/gemm/shape.hpp"
#include "launch/launch.hpp"

namespace pyneedle::gemm::tensor {

/// Matmul on tensor cores. The operands are the result, A and B.
void submit_matmul(const Submission& submission, const Shape& shape);

}  // namespace pyneedle::gemm::tensor
