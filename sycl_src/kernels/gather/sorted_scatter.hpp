#pragma once

// Scatter for 16-bit tables and values. A sum cannot go through a 16-bit table, which would round
// at every pick. So the picks are sorted by row, and each row's are summed in float32 registers.

#include "array/array.hpp"

namespace pyneedle::lookup {

/// Whether either has 16 bits, and sorting the picks takes less memory than widening both would.
bool scatters_sorted(const Array& table, const Array& values, int64_t picks);

/// `table` is (rows, width), `positions` (picks) and `values` (picks, width). All are contiguous.
void scatter_sorted(const Array& table, const Array& positions, const Array& values, bool add);

}  // namespace pyneedle::lookup
