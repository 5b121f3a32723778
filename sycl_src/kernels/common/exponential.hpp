#pragma once

// exp and its relatives for softmax and for gates, which never need a large argument. float32 has
// an inline polynomial: the library's exp is a call, and is many times slower on minus infinity.

#include "kernels/common/simd.hpp"

namespace pyneedle::simd {

template <typename T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

/// exp(x) as power * (1 + rest). It is zero where it would be subnormal.
template <int N>
struct SplitExponential {
  Vec<float, N> power;
  Vec<float, N> rest;

  PYNEEDLE_INLINE explicit SplitExponential(Vec<float, N> x) {
    using V = Vec<float, N>;
    using Bits = Vec<std::uint32_t, N>;
    const auto vanishes = x < V(-87.0F);
    x = vanishes ? V(0) : x;
    // Adding 1.5 * 2**23 rounds to a whole number, and leaves it in the lowest bits.
    const V shifted = (x * 1.442695041F) + 0x1.8p23F;
    const V whole = shifted - 0x1.8p23F;
    // ln 2 in two parts, the first of which multiplies exactly.
    const V r = (x - (whole * 0x1.62e4p-1F)) - (whole * 1.428606820e-6F);
    V series = (r * (1.0F / 5040)) + (1.0F / 720);
    series = (series * r) + (1.0F / 120);
    series = (series * r) + (1.0F / 24);
    series = (series * r) + (1.0F / 6);
    series = (series * r) + 0.5F;
    rest = (series * r * r) + r;
    const Bits bits = (__builtin_bit_cast(Bits, shifted) + 127U) << 23U;
    power = vanishes ? V(0) : __builtin_bit_cast(V, bits);
  }
};

/// exp(x), for x below 88 or NaN.
template <typename T, int N>
PYNEEDLE_INLINE Vec<T, N> bounded_exp(Vec<T, N> x) {
  if constexpr (std::is_same_v<T, float>) {
    const SplitExponential<N> split(x);
    return (split.power * split.rest) + split.power;
  } else {
    return exp(x);
  }
}

template <typename T, int N>
PYNEEDLE_INLINE Vec<T, N> gate_sigmoid(Vec<T, N> x) {
  using V = Vec<T, N>;
  const V small = bounded_exp<T, N>(x < V(0) ? x : -x);
  return (x < V(0) ? small : V(1)) / (small + T(1));
}

template <typename T, int N>
PYNEEDLE_INLINE Vec<T, N> gate_tanh(Vec<T, N> x) {
  using V = Vec<T, N>;
  if constexpr (std::is_same_v<T, float>) {
    const SplitExponential<N> split((x < V(0) ? x : -x) * 2.0F);
    const V less_one = (split.power * split.rest) + (split.power - 1.0F);
    return (x < V(0) ? less_one : -less_one) / (less_one + 2.0F);
  } else {
    return map([](auto v) { return sycl::tanh(v); }, x);
  }
}

}  // namespace pyneedle::simd
