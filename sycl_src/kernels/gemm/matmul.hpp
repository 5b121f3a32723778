#pragma once

#include "kernels/gemm/epilogue.hpp"
#include "kernels/gemm/precision.hpp"

namespace pyneedle {

/// The product of the last two axes, with the other axes broadcast. Transposes cost no copy.
Array matmul(const Array& a, const Array& b, const Fused& fused = {},
             const Precision& precision = {});

}  // namespace pyneedle
