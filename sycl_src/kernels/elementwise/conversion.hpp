#pragma once

// Few devices have vector instructions that convert or divide 64-bit integers. Most such values
// are small, and can take a faster way.

#include "kernels/common/strided.hpp"

namespace pyneedle {

/// Whether every lane's magnitude is below 2^bits.
template <typename T, int N>
PYNEEDLE_INLINE bool all_fit(simd::Vec<T, N> values, int bits) {
  const auto bound = static_cast<T>(int64_t{1} << bits);
  const auto fit = simd::convert<std::int32_t>(values > -bound && values < bound);
  return simd::fold<std::int32_t, N>(fit, [](auto a, auto b) { return a & b; }) != 0;
}

/// Between int64 and a float, for values that int32 holds.
template <typename To, typename From, int N>
PYNEEDLE_INLINE simd::Vec<To, N> convert_small(simd::Vec<From, N> values) {
  return simd::convert<To>(simd::convert<std::int32_t>(values));
}

template <typename To, typename From, int N>
PYNEEDLE_INLINE simd::Vec<To, N> converted(simd::Vec<From, N> values) {
  if constexpr ((std::is_same_v<From, int64_t> && std::is_floating_point_v<To>) ||
                (std::is_floating_point_v<From> && std::is_same_v<To, int64_t>)) {
    if (all_fit(values, 31)) return convert_small<To>(values);
    // A compiler would run one vector conversion beside the fast way, and then choose.
    simd::Vec<To, N> result = 0;
#pragma nounroll
    for (int lane = 0; lane < N; ++lane) result[lane] = static_cast<To>(values[lane]);
    return result;
  } else {
    return simd::convert<To>(simd::convert<Via<To>>(values));
  }
}

}  // namespace pyneedle
