#pragma once

#include "array/array.hpp"
#include "launch/expression.hpp"

namespace pyneedle {

/// Sets `out[i] = start + (i - anchor) * step`. `out` has one axis.
void fill_sequence(const Array& out, Scalar start, Scalar step, int64_t anchor = 0);

}  // namespace pyneedle
