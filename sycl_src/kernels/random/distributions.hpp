#pragma once

// Each function takes a key from `draw_key`, and gives the same numbers for the same key.

#include "array/array.hpp"

namespace pyneedle {

/// Fills `out`, which must be dense, with floats from [0, 1) or from the standard normal.
void fill_random_floats(const Array& out, const Array& key, bool normal);

/// Fills `out`, which must be dense, with integers from `lowest` to `highest`, both included.
void fill_random_integers(const Array& out, const Array& key, int64_t lowest, int64_t highest);

/// `count` columns for each row, drawn in proportion to integer weights. `totals` has the running
/// sums of each row's weights. Integers sum exactly, so a weight of zero is never drawn.
Array draw_categories(const Array& totals, const Array& key, int64_t count);

}  // namespace pyneedle
