#pragma once

#include "launch/expression.hpp"

namespace pyneedle {

/// Where an interpreter keeps an expression's values. The inputs have the first slots, and a step's
/// result takes the slot of a value that is dead. The constants are numbered from `count`.
///
/// A second result must be stored as soon as it is computed.
struct Slots {
  std::array<std::uint8_t, Expression::kMaxValues> of_value{};
  int count;

  explicit Slots(const Expression& expression);
};

}  // namespace pyneedle
