#pragma once

// An expression in the form that a kernel carries: a word for each step.

#include "kernels/elementwise/formulas.hpp"
#include "launch/slots.hpp"

namespace pyneedle {

/// A step whose values are numbered by their Slots.
class Instruction {
 public:
  static constexpr int kResult = 3;

  Instruction() = default;
  Instruction(const Expression& expression, const Slots& slots, int position) {
    const auto& [op, operands, rounding] = expression.steps[position];
    const auto set = [&](auto field, int shift) {
      bits_ |= static_cast<std::uint32_t>(field) << shift;
    };
    set(op, 0);
    for (int i = 0; i < kResult; ++i) set(slots.of_value[operands[i]], shift_of(i));
    set(slots.of_value[expression.inputs + expression.constant_count + position],
        shift_of(kResult));
    set(rounding, kRoundingShift);
    set(expression.second_result == position, kSecondShift);
  }

  [[nodiscard]] Opcode op() const { return static_cast<Opcode>(bits_ & 0xFF); }
  /// Of operand `i`, or of the result.
  [[nodiscard]] int slot(int i) const {
    return static_cast<int>((bits_ >> shift_of(i)) % (1U << kSlotBits));
  }
  [[nodiscard]] Rounding rounding() const {
    return static_cast<Rounding>((bits_ >> kRoundingShift) & 3U);
  }
  [[nodiscard]] bool gives_second_result() const { return (bits_ >> kSecondShift) != 0; }

 private:
  static constexpr int kSlotBits = 5;
  static constexpr int kRoundingShift = 28;
  static constexpr int kSecondShift = 30;
  static_assert(Expression::kMaxValues <= 1 << kSlotBits);

  static constexpr int shift_of(int i) { return 8 + (i * kSlotBits); }

  std::uint32_t bits_ = 0;
};

template <typename T>
struct SlotProgram {
  Instruction instructions[Expression::kMaxValues];
  T constants[Expression::kMaxConstants] = {};
  int length;
  int input_count;
  int constant_count;
  /// Not counting the constants, which come after them.
  int slots;

  explicit SlotProgram(const Expression& expression)
      : length(expression.step_count),
        input_count(expression.inputs),
        constant_count(expression.constant_count) {
    const Slots numbers(expression);
    slots = numbers.count;
    for (int i = 0; i < length; ++i) instructions[i] = {expression, numbers, i};
    for (int i = 0; i < constant_count; ++i) constants[i] = value_of<T>(expression.constants[i]);
  }
};

}  // namespace pyneedle
