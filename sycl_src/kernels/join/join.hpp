#pragma once

// Joining arrays, whose dtypes are promoted to one. One launch copies many of them.

#include <span>

#include "array/array.hpp"

namespace pyneedle {

/// Along an axis that they have. The result has the memory order of the largest part, so
/// channels-last data stays so.
Array concatenate(std::span<const Array> parts, int64_t axis);

/// Along a new axis, in row-major order.
Array stack(std::span<const Array> parts, int64_t axis);

}  // namespace pyneedle
