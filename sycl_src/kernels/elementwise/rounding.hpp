#pragma once

// Rounding to whole numbers, and Python's // and %, for vectors.

#include "kernels/elementwise/conversion.hpp"
#include "kernels/elementwise/functions.hpp"

namespace pyneedle::functions {

/// To the nearest whole number, and a half to the even one.
template <typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> round(simd::Vec<T, N> x) {
  return simd::map([](auto a) { return sycl::rint(a); }, x);
}

/// Division that rounds down, so that the remainder has the divisor's sign.
template <typename T, int N>
struct FloorDivision {
  using V = simd::Vec<T, N>;

  V quotient;
  V remainder;

  PYNEEDLE_INLINE FloorDivision(V a, V b) {
    if constexpr (std::is_floating_point_v<T>) {
      remainder = simd::map([](auto x, auto y) { return sycl::fmod(x, y); }, a, b);
      quotient = functions::round(V((a - remainder) / b));
    } else {
      // A CPU traps on a division by zero, and on that of the lowest value by -1.
      const V divisor = b == 0 || b == -1 ? V(1) : b;
      if (all_fit(a, 20) && all_fit(divisor, 20)) {
        // float32 then finds one of the two whole numbers around the quotient.
        const auto near = convert_small<float>(a) / convert_small<float>(divisor);
        quotient = convert_small<T>(functions::round(near));
      } else {
        quotient = a / divisor;
      }
      remainder = a - (quotient * divisor);
      quotient = b == -1 ? -quotient : quotient;
    }
    const auto rounded_up = remainder != 0 && (remainder < 0) != (b < 0);
    quotient = rounded_up ? quotient - T(1) : quotient;
    remainder = rounded_up ? remainder + b : remainder;
    if constexpr (std::is_floating_point_v<T>) {
      const V exact = a / b;
      quotient = b == 0 ? exact : (quotient == 0 ? times_sign(V(0), exact) : quotient);
    }
  }
};

}  // namespace pyneedle::functions
