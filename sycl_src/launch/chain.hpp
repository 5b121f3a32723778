#pragma once

#include "launch/expression.hpp"

namespace pyneedle {

/// An elementwise program that a kernel runs on its float32 results, in place of storing them.
///
/// The kernel's results are input 0. The program's result goes to the kernel's result operand.
/// Its other inputs, and then any second result, are the launch's last operands. They see the dense
/// result as an array of (batches, rows, columns), with a stride of 0 or 1 along the columns.
struct Chain {
  /// The most Slots that its expression may need: a GPU keeps them in registers.
  static constexpr int kMaxSlots = 6;

  Expression expression;
  int first_operand;
  int64_t batches;
  int64_t rows;
  int64_t columns;

  /// The dtypes of its results.
  static constexpr bool can_store(DType dtype) { return computed_in(dtype) == DType::float32; }
  /// The dtypes of its inputs.
  static constexpr bool can_load(DType dtype) { return can_store(dtype) || item_size(dtype) == 1; }
};

}  // namespace pyneedle
