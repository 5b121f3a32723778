#pragma once

#include "array/array.hpp"

namespace pyneedle {

/// The running sums along `axis`, from its end if `reversed`. Integers and bools sum to int64.
Array cumsum(const Array& x, int64_t axis, bool reversed);

}  // namespace pyneedle
