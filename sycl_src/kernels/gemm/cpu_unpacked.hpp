#pragma once

// CPU schedules for products that would not repay packing their operands.

#include "kernels/gemm/problem.hpp"
#include "kernels/gemm/shape.hpp"
#include "launch/submission.hpp"

namespace pyneedle::gemm {

/// B is small, or the depth is: batches of tiny matrices, outer products, and points times a
/// rotation. Each row of the result goes from registers straight to memory.
namespace small {
bool suits(const DeviceInfo& device, const Shape& shape, const Array& a, const Array& b);
template <typename T>
void submit(const Submission& submission, const Shape& shape, const MatmulProblem<T>& problem);
}  // namespace small

/// One side of the result has a few lines: dot products, a matrix times a vector, and a language
/// model's next token. The large operand is read once, in the order of its memory.
namespace thin {
bool suits(const Shape& shape, const Array& a, const Array& b);
Scratch scratch_for(const DeviceInfo& device, DType dtype, const Shape& shape, const Array& a,
                    const Array& b);
template <typename T>
void submit(const Submission& submission, const Shape& shape, const MatmulProblem<T>& problem);
}  // namespace thin

}  // namespace pyneedle::gemm
