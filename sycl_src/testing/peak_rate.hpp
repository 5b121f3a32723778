#pragma once

#include "array/array.hpp"

namespace pyneedle::testing {

/// Does `x = x * factor + 1` to each value `rounds` times, in registers, to find a device's peak.
/// `values` is contiguous float32, and its size a multiple of 192.
void multiply_add(const Array& values, float factor, int rounds);

}  // namespace pyneedle::testing
