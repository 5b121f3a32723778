#pragma once

#include "array/array.hpp"
#include "launch/expression.hpp"

namespace pyneedle {

/// What lies beyond an array's edges: a number, its mirror image, its edge, or its other end.
enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

/// A copy with margins around each axis, in the same memory order. Only `after` may be negative,
/// and then crops; a roll is circular padding that crops as much as it adds.
Array pad(const Array& array, const Dims& before, const Dims& after, PadMode mode,
          Scalar fill = {});

}  // namespace pyneedle
