#pragma once

#include <array>
#include <cstdint>

namespace pyneedle {

/// The elementwise operations, with NumPy's names where it has them. Grouped by operand count.
// clang-format off
#define PYNEEDLE_OPCODES(X) \
  X(copy) X(negative) X(absolute) X(sign) X(cube) X(relu) X(relu6) X(floor) X(ceil) X(trunc) \
  X(round) X(exp) X(log) X(log1p) X(sqrt) X(tanh) X(sigmoid) X(gelu) X(silu) X(sin) X(cos) X(erf) \
  X(add) X(subtract) X(multiply) X(divide) X(gelu_slope) X(silu_slope) X(floor_divide) \
  X(remainder) X(power) X(maximum) X(minimum) X(relu_gate) X(relu6_gate) X(equal) X(not_equal) \
  X(less) X(less_equal) X(greater) X(greater_equal) X(where) X(clip) X(leaky_gate)
// clang-format on

enum class Opcode : std::uint8_t {
#define PYNEEDLE_ENUMERATOR(name) name,
  PYNEEDLE_OPCODES(PYNEEDLE_ENUMERATOR)
#undef PYNEEDLE_ENUMERATOR
};

inline constexpr std::array kOpcodeNames{
#define PYNEEDLE_NAME(name) #name,
    PYNEEDLE_OPCODES(PYNEEDLE_NAME)
#undef PYNEEDLE_NAME
};

constexpr int operand_count(Opcode op) {
  if (op < Opcode::add) return 1;
  return op < Opcode::where ? 2 : 3;
}

constexpr bool is_comparison(Opcode op) { return op >= Opcode::equal && op < Opcode::where; }

constexpr bool needs_floats(Opcode op) {
  return (op >= Opcode::exp && op <= Opcode::erf) ||
         (op >= Opcode::divide && op <= Opcode::silu_slope);
}

}  // namespace pyneedle
