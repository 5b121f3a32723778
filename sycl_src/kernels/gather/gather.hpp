#pragma once

// Picking rows of a table and writing them back. A table's first `row_axes` axes number its rows,
// in row-major order. A position is such a number, as int64; one out of range picks no row.

#include "array/array.hpp"

namespace pyneedle {

/// Checks `indices`, of any dtype, against `bound`; with `wraps`, negative ones count from the end.
/// With `outer`, the positions along earlier axes, the result is `outer * bound + indices`.
/// A bad index gives -1, and an IndexError at the next synchronisation.
Array row_positions(const Array& indices, int64_t bound, bool wraps, const Array& outer = {});

/// The row-major positions of the first `count` true elements of `mask`.
Array true_positions(const Array& mask, int64_t count);

/// The rows at `positions`, in the shape of `positions` followed by that of a row.
Array gather(const Array& table, int row_axes, const Array& positions);

/// Adds `values`, broadcast to the shape that `gather` gives, to the rows at `positions`, or writes
/// them there. Either happens in the order of `positions`, so the result repeats bit for bit.
/// The floats that go to a row which is picked often are added as a compensated sum. A 16-bit
/// table gets each sum rounded once.
void scatter(const Array& table, int row_axes, const Array& positions, const Array& values,
             bool add);

}  // namespace pyneedle
