#pragma once

#include <optional>
#include <span>

#include "array/dims.hpp"

namespace pyneedle {

/// The number of elements. Refuses a negative extent, and a count whose bytes would overflow.
int64_t checked_size(const Dims& shape);

/// Maps a negative axis onto [0, rank).
int normalize_axis(int64_t axis, int rank);

/// The same for a list, in which no axis may repeat.
Dims normalize_axes(const Dims& axes, int rank);

/// The permutation that undoes `order`.
Dims inverse(const Dims& order);

Dims broadcast_shapes(const Dims& a, const Dims& b);

/// All but the last two axes, which are those of a matrix.
inline Dims batch_axes(const Dims& dims) { return dims.first(dims.size() - 2); }

inline Dims with_matrix_axes(Dims batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

/// Strides that pack `shape` without gaps, with its axes in `order`, outermost first.
Dims dense_strides(const Dims& shape, const Dims& order);
inline Dims dense_strides(const Dims& shape) {
  return dense_strides(shape, Dims::iota(shape.size()));
}

/// The lowest and the highest element of a view that is not empty, counted from its offset.
struct Reach {
  int64_t first = 0;
  int64_t last = 0;
};

/// Nothing if it does not fit in 64 bits.
std::optional<Reach> checked_reach(const Dims& shape, const Dims& strides);

/// For the shape and strides of an Array, which always fit.
inline Reach reach_of(const Dims& shape, const Dims& strides) {
  return checked_reach(shape, strides).value_or(Reach());
}

/// The axes from outermost to innermost in memory. Broadcast and unit axes keep their places.
Dims memory_order(const Dims& shape, const Dims& strides);

/// Drops unit axes, and merges neighbours that every one of `strides` steps through evenly.
/// At least one axis remains.
void collapse(Dims& shape, std::span<Dims> strides);

}  // namespace pyneedle
