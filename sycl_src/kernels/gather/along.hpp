#pragma once

// Picking single elements along one axis, and writing them back. `index` has the table's rank, and
// no greater extent on any other axis. Along axis 1, `index[i, j]` names `table[i, index[i, j]]`.
// A bad index is an IndexError at the next synchronisation.

#include "array/array.hpp"

namespace pyneedle {

/// The elements that `index` names, in its shape and in the table's memory order.
Array gather_along(const Array& table, int64_t axis, const Array& index);

/// Adds `values`, broadcast to the shape of `index`, to the elements that it names, or writes them
/// there, in which case the last one wins. The result repeats bit for bit.
void scatter_along(const Array& table, int64_t axis, const Array& index, const Array& values,
                   bool add);

}  // namespace pyneedle
