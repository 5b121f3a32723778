#pragma once

#include "array/array.hpp"

namespace pyneedle {

/// The positions, along the last axis, of the first `count` elements in sorted order. The sort is
/// stable, and NaN is larger than any number.
Array sorted_positions(const Array& x, int64_t count, bool descending);

}  // namespace pyneedle
