#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "array/dtype.hpp"

namespace pyneedle {

/// Listed in `launch/opcodes.hpp`, so that a new one recompiles only the code that names them.
enum class Opcode : std::uint8_t;

/// A number that takes the dtype of the arrays that it meets, as Python's do in NumPy.
struct Scalar {
  double real = 0;
  std::int64_t whole = 0;
  bool is_whole = true;

  static Scalar of(double value) { return {value, 0, false}; }
  static Scalar of(std::int64_t value) { return {static_cast<double>(value), value, true}; }

  bool operator==(const Scalar&) const = default;
};

/// What a step does to its result, so that a merged program rounds wherever its parts did.
enum class Rounding : std::uint8_t { none, bfloat16, float16 };

/// A straight-line program over arrays. One kernel interprets all of them, a strip at a time,
/// so a chain of ops is one launch and costs no new compilation.
///
/// Values are numbered: the inputs, then the constants, then each step's result.
struct Expression {
  static constexpr int kMaxInputs = 5;
  static constexpr int kMaxConstants = 6;
  static constexpr int kMaxValues = 20;

  struct Step {
    Opcode op;
    std::array<std::uint8_t, 3> operands;
    Rounding rounding = Rounding::none;

    bool operator==(const Step&) const = default;
  };

  int inputs = 0;
  int constant_count = 0;
  int step_count = 0;
  std::array<Scalar, kMaxConstants> constants{};
  std::array<Step, kMaxValues> steps{};
  /// The last step gives the result. If this is set, that step gives a second one.
  std::optional<std::uint8_t> second_result;

  bool operator==(const Expression&) const = default;
};

struct ElementwiseParams {
  Expression expression;
  /// The dtype of the arithmetic.
  DType compute;

  bool operator==(const ElementwiseParams&) const = default;
};

}  // namespace pyneedle
