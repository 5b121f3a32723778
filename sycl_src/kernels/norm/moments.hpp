#pragma once

// The mean and the spread of a row (kernels/common/rows.hpp).

#include "kernels/common/rows.hpp"

namespace pyneedle {

template <typename T>
struct Moments {
  T mean = 0;
  /// Kept apart from the mean, whose last digit may be as large as the spread.
  T correction = 0;
  T scale = 1;

  template <typename V>
  [[nodiscard]] PYNEEDLE_INLINE V normalize(V x) const {
    return (x - mean - correction) * scale;
  }
};

/// Unless it `centres`, it takes the mean to be zero.
template <typename T, typename Row, typename In>
PYNEEDLE_INLINE Moments<T> moments_of(const Row& row, In x, bool centres, T count, T eps) {
  const T mean = row.sum_if(centres, [&](auto lanes) { return lanes.load(x); }) / count;
  const auto centred = [&](auto lanes) { return lanes.load(x) - mean; };
  const auto [error, squares] =
      row.sums(centred, [&](auto lanes) { return centred(lanes) * centred(lanes); });
  const T correction = centres ? error / count : 0;
  const T variance = simd::relu((squares / count) - (correction * correction));
  return {mean, correction, 1 / sycl::sqrt(variance + eps)};
}

}  // namespace pyneedle
