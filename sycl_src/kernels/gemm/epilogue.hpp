#pragma once

#include "kernels/elementwise/elementwise.hpp"
#include "launch/cost.hpp"

namespace pyneedle {

/// What to fold into a product before it is stored: relu(product + bias + addend).
struct Fused {
  Array bias;    ///< one value for each output feature, in any shape
  Array addend;  ///< broadcast to the result; a gradient to accumulate, or a residual
  bool relu = false;

  [[nodiscard]] bool allows_split() const { return !bias && !relu; }

  /// Makes this the epilogue of `record`, whose operand 0 is its contiguous result.
  void attach_to(Launch& record) const {
    const Array result = record.operands.front().array;
    // A kernel with one 16-bit operand reads any mix of those and float32.
    const bool is_mixed = std::ranges::any_of(record.operands, [](const Operand& operand) {
      return operand.array && is_narrow(operand.array.dtype());
    });
    const auto add_operand = [&](const Array& array) {
      const bool is_readable = is_mixed && computed_in(array.dtype()) == DType::float32;
      record.operands.push_back(
          reads(contiguous(array, is_readable ? array.dtype() : computed_in(result.dtype()))));
      return static_cast<int>(record.operands.size()) - 1;
    };
    if (bias) {
      if (bias.size() != result.extent(-1) || (bias.rank() > 0 && bias.extent(-1) != bias.size())) {
        fail("a bias of shape ", bias.shape(), " does not fit ", result.extent(-1), " features");
      }
      record.epilogue.bias = add_operand(bias);
    }
    if (addend) record.epilogue.addend = add_operand(addend.broadcast_to(result.shape()));
    record.epilogue.relu = relu;
  }
};

/// What a product can take on. On a CPU, a bias or a ReLU rules out sharing the depth among tasks,
/// which is what its scratch is for.
inline Fusion product_fusion(const Launch& record) {
  const bool is_free =
      record.scratch.preferred == 0 || record.device().info().schedule == Schedule::gpu;
  return {.addend = true, .bias = is_free, .relu = is_free};
}

/// For a kernel whose scratch does not stand in the way of a bias or a ReLU.
inline Fusion whole_fusion(const Launch& /*record*/) {
  return {.addend = true, .bias = true, .relu = true};
}

inline Fusion addend_fusion(const Launch& /*record*/) { return {.addend = true}; }

}  // namespace pyneedle
