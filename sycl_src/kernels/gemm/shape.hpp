#pragma once

#include "array/dtype.hpp"
#include "base/arithmetic.hpp"

namespace pyneedle::gemm {

/// `batches` products of a rows x depth matrix A and a depth x columns matrix B.
struct Shape {
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  /// Whether A lies in memory as its transpose.
  bool a_transposed;
  /// Whether the CPU schedule may share the depth among tasks. It needs a dense result with no bias
  /// or ReLU.
  bool may_split;
  /// Whether the GPU schedule cannot read some operand in aligned runs.
  bool ragged = false;
  /// What the operands are rounded to as they are read.
  DType factors = DType::float32;
  /// Whether tensor cores may take float32 factors as TF32.
  bool tf32 = false;

  [[nodiscard]] int64_t result_size() const { return batches * rows * columns; }

  [[nodiscard]] int64_t result_bytes(DType dtype) const {
    return larger(result_size() * item_size(dtype), 1);
  }

  /// The least scratch of a product that takes several passes over its depth: see passes.hpp.
  [[nodiscard]] int64_t totals_bytes(DType dtype) const {
    return round_up<int64_t>(result_bytes(dtype), 64);
  }
};

}  // namespace pyneedle::gemm
