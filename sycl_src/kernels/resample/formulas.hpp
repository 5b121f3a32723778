#pragma once

// Resizing an axis multiplies it by a banded matrix, and its gradient by the transpose. So one
// kernel serves both, from a table of either matrix's rows, and needs no atomics.

#include "kernels/common/simd.hpp"

namespace pyneedle {

/// One row of such a matrix: `count` weights, for the input's positions from `first` on.
struct Band {
  int64_t first;
  int64_t count;
  int64_t weights_at;
};

template <typename T>
struct AxisTable {
  Band* bands;
  /// At most two for each resized position.
  T* weights;
  int64_t original;
  int64_t resized;
  T step;
  T centre;
  bool blends;
  bool is_adjoint;

  [[nodiscard]] PYNEEDLE_INLINE int64_t input_length() const {
    return is_adjoint ? resized : original;
  }

  PYNEEDLE_INLINE void fill(int64_t position) const {
    Band band{};
    if (is_adjoint) {
      const int64_t own = first_reaching(position);
      const int64_t first = blends ? first_reaching(position - 1) : own;
      band = {first, first_reaching(position + 1) - first, blends ? first + own : own};
    } else {
      const int64_t first = source(position);
      band = {first, blends && first + 1 < original ? 2 : 1, 2 * position};
    }
    bands[position] = band;
#pragma nounroll
    for (int64_t i = 0; i < band.count; ++i) {
      weights[band.weights_at + i] =
          is_adjoint ? weight(band.first + i, position) : weight(position, band.first + i);
    }
  }

 private:
  [[nodiscard]] PYNEEDLE_INLINE T place(int64_t position) const {
    // PyTorch finds the nearest in float32, which decides those that fall on a boundary.
    if (!blends) return simd::from_count<float>(position) * static_cast<float>(step);
    return simd::relu(sycl::fma(simd::from_count<T>(position) + centre, step, -centre));
  }

  /// The original position at or before a resized one.
  [[nodiscard]] PYNEEDLE_INLINE int64_t source(int64_t position) const {
    const T at = simd::minimum(place(position), simd::from_count<T>(original));
    return smaller(static_cast<int64_t>(at), original - 1);
  }

  [[nodiscard]] PYNEEDLE_INLINE T weight(int64_t position, int64_t of_original) const {
    const int64_t before = source(position);
    if (!blends || before + 1 == original) return 1;
    const T share = place(position) - simd::from_count<T>(before);
    return of_original == before ? 1 - share : share;
  }

  /// The first resized position whose source is at least `target`.
  [[nodiscard]] PYNEEDLE_INLINE int64_t first_reaching(int64_t target) const {
    int64_t low = 0;
#pragma nounroll
    for (int64_t high = resized; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (source(middle) < target) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

/// The input's pixels that make up one of the output, and their weights.
template <typename T>
struct Footprint {
  /// The first pixel's offset in the input.
  int64_t corner;
  int64_t row_stride;
  int64_t column_stride;
  int64_t rows;
  int64_t columns;
  const T* row_weights;
  const T* column_weights;

  /// The gradient of a pixel that shrinking passed over has no terms.
  [[nodiscard]] PYNEEDLE_INLINE bool is_empty() const { return rows == 0 || columns == 0; }

  [[nodiscard]] PYNEEDLE_INLINE Footprint of_size(int64_t side) const {
    return {corner, row_stride, column_stride, side, side, row_weights, column_weights};
  }

  /// The weighted sum of `load(offset of a pixel)`, which is a value or a vector. It must not be
  /// empty.
  template <typename Load>
  [[nodiscard]] PYNEEDLE_INLINE auto sum(const Load& load) const {
    return weighted(rows, row_weights, [&](int64_t row) PYNEEDLE_INLINE_LAMBDA {
      return weighted(columns, column_weights, [&](int64_t column) PYNEEDLE_INLINE_LAMBDA {
        return load(corner + (row * row_stride) + (column * column_stride));
      });
    });
  }

 private:
  template <typename Term>
  static PYNEEDLE_INLINE auto weighted(int64_t count, const T* weights, const Term& term) {
    auto total = term(0) * weights[0];
    if (count > 1) total += term(1) * weights[1];
#pragma nounroll
    for (int64_t i = 2; i < count; ++i) total += term(i) * weights[i];
    return total;
  }
};

}  // namespace pyneedle
