#pragma once

#include <optional>

#include "array/array.hpp"

namespace pyneedle {

/// The running sums along `axis`, from its end if `reversed`. Integers and bools sum to int64.
/// 16-bit floats are summed in float32, and rounded to `dtype`, or else to their own.
Array cumsum(const Array& x, int64_t axis, bool reversed, std::optional<DType> dtype = {});

}  // namespace pyneedle
