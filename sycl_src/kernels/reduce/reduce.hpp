#pragma once

#include <optional>

#include "array/array.hpp"

namespace pyneedle {

enum class Reduction : std::uint8_t { sum, mean, max, min, sum_of_squares };

/// Reduces `axes` as a tree. As in NumPy, integers sum to int64 and average to a float.
/// Only floats have a sum of squares. 16-bit floats are summed in float32, and rounded once: to
/// `dtype`, or else to their own.
Array reduce(Reduction op, const Array& array, const Dims& axes, bool keep_axes,
             std::optional<DType> dtype = {});

/// Sums away the axes that broadcasting `shape` to the array's shape added or stretched.
Array sum_to(const Array& array, const Dims& shape, std::optional<DType> dtype = {});

/// The position of the first largest value along `axis`, or of the smallest. A NaN wins.
Array arg_extreme(const Array& array, int64_t axis, bool largest);

}  // namespace pyneedle
