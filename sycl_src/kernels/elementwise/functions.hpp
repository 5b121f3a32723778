#pragma once

// Transcendental functions of vectors, for any argument. float32 has inline polynomials, within a
// few units in the last place: a driver's own are calls, which on a CPU take a scalar path that is
// tens of times slower for a zero, a negative number or an underflow. The coefficients are minimax
// fits of the relative error.

#include <numbers>

#include "kernels/common/exponential.hpp"
#include "kernels/elementwise/conversion.hpp"

namespace pyneedle::functions {

using simd::kInfinity;

template <typename T>
inline constexpr T kNotANumber = std::numeric_limits<T>::quiet_NaN();

template <typename T, int N>
using Bits = simd::Vec<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>, N>;

template <typename T, int N>
PYNEEDLE_INLINE Bits<T, N> bits_of(simd::Vec<T, N> x) {
  return __builtin_bit_cast(Bits<T, N>, x);
}

template <typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> magnitude(simd::Vec<T, N> x) {
  return __builtin_bit_cast(simd::Vec<T, N>, bits_of(x) & (~Bits<T, N>(0) >> 1U));
}

/// `value`, negated in the lanes where `sign` has its sign bit set.
template <typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> times_sign(simd::Vec<T, N> value, simd::Vec<T, N> sign) {
  const Bits<T, N> sign_bits = bits_of(sign) & ~(~Bits<T, N>(0) >> 1U);
  return __builtin_bit_cast(simd::Vec<T, N>, bits_of(value) ^ sign_bits);
}

/// The coefficients start with the constant term.
template <int N, typename... Higher>
PYNEEDLE_INLINE simd::Vec<float, N> polynomial(simd::Vec<float, N> x, float lowest,
                                               Higher... higher) {
  if constexpr (sizeof...(Higher) == 0) {
    return lowest;
  } else {
    return (polynomial(x, higher...) * x) + lowest;
  }
}

/// Adding it rounds to a whole number, and leaves that in the lowest bits.
inline constexpr float kRoundingShift = 0x1.8p23F;

// ln 2 in two parts, the first of which multiplies exactly by a small whole number.
inline constexpr float kLn2High = 0x1.62e4p-1F;
inline constexpr float kLn2Low = 1.428606820e-6F;

template <typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> exp(simd::Vec<T, N> x) {
  using V = simd::Vec<T, N>;
  if constexpr (std::is_same_v<T, float>) {
    // A product that underflows is slow on many CPUs, and masked scores would all make one.
    const auto vanishes = x < -104.0F;
    x = vanishes ? V(0) : (V(89) < x ? V(89) : x);
    const V shift = kRoundingShift;
    const V shifted = (x * std::numbers::log2e_v<float>)+shift;
    const V whole = shifted - shift;
    const V r = (x - (whole * kLn2High)) - (whole * kLn2Low);
    const V series =
        polynomial(r, 1.0F, 1.0F, 0.5F, 0.166665435F, 0.0416662805F, 0.00836658385F, 0.0013946509F);
    // 2^whole is two factors, so that the result can be subnormal or infinite.
    const auto biased = bits_of(shifted) - bits_of(shift) + (2 * 127U);
    const auto half = biased >> 1U;
    const V second = vanishes ? V(0) : __builtin_bit_cast(V, (biased - half) << 23U);
    return series * __builtin_bit_cast(V, half << 23U) * second;
  } else {
    return simd::exp(x);
  }
}

template <typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> tanh(simd::Vec<T, N> x) {
  // The magnitude keeps the sign of a zero.
  return times_sign(magnitude(simd::gate_tanh<T, N>(x)), x);
}

template <typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> erf(simd::Vec<T, N> x) {
  using V = simd::Vec<T, N>;
  if constexpr (std::is_same_v<T, float>) {
    const V size = magnitude(x);
    const V u = x * x;
    const V above = polynomial(u, 1.12837911F, 0.190407246F, 0.0527488291F, 0.00376565172F,
                               0.000284883718F, 2.05008405e-06F);
    const V below = polynomial(u, 1.0F, 0.502076745F, 0.114109442F, 0.0149692856F, 0.00116254436F,
                               3.80917336e-05F);
    const V value = size * above / below;
    return times_sign(size > 3.92F || value > 1.0F ? V(1) : value, x);
  } else {
    return simd::map([](auto a) { return sycl::erf(a); }, x);
  }
}

template <typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> normal_cdf(simd::Vec<T, N> x) {
  return (functions::erf(x * (std::numbers::sqrt2_v<T> / 2)) * T(0.5F)) + T(0.5F);
}

template <typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> gelu_slope(simd::Vec<T, N> x) {
  constexpr T kDensityAtZero = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const simd::Vec<T, N> bell = simd::bounded_exp<T, N>(x * x * T(-0.5F));
  if constexpr (std::is_same_v<T, float>) {
    // The tail beyond |x| is the bell times a polynomial, to an absolute error of 5e-8, which saves
    // erf.
    const simd::Vec<T, N> t = 1.0F / ((magnitude(x) * 0.25F) + 1.0F);
    const simd::Vec<T, N> tail = bell * t *
                                 polynomial(t, 0.126453627F, -0.0931146899F, 0.656634573F,
                                            -0.75001213F, 0.674531344F, -0.114492676F);
    return (x < 0.0F ? tail : 1.0F - tail) + (x * bell * kDensityAtZero);
  } else {
    return normal_cdf(x) + (x * bell * kDensityAtZero);
  }
}

template <typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> silu_slope(simd::Vec<T, N> x) {
  const simd::Vec<T, N> gate = simd::gate_sigmoid<T, N>(x);
  return gate * (T(1) + ((T(1) - gate) * x));
}

template <typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> log(simd::Vec<T, N> x) {
  using V = simd::Vec<T, N>;
  if constexpr (std::is_same_v<T, float>) {
    using Integers = simd::Vec<std::int32_t, N>;
    const auto is_subnormal = x < 0x1p-126F;
    const auto bits = bits_of(is_subnormal ? x * 0x1p24F : x);
    // x is 2^power * (1 + f), with 1 + f between the square roots of a half and of two.
    const auto excess = (bits - bits_of(V(0.70710678F))) & 0xFF800000U;
    const V f = __builtin_bit_cast(V, bits - excess) - 1.0F;
    const V power = simd::convert<float>(__builtin_bit_cast(Integers, excess) >> 23) -
                    (is_subnormal ? V(24) : V(0));
    const V series = polynomial(f, -0.5F, 0.333333164F, -0.250008106F, 0.200022861F, -0.166245535F,
                                0.141811907F, -0.131287575F, 0.12881656F, -0.0785961673F);
    const V value = (power * kLn2High) + (f + ((series * (f * f)) + (power * kLn2Low)));
    const V at_the_edge = x == 0 ? V(-kInfinity<T>) : (x < 0 ? V(kNotANumber<T>) : x);
    // Positive and finite, by its bits: with DPC++ 2024.2, comparing floats left subnormals out.
    return bits_of(x) - 1U < 0x7F7FFFFFU ? value : at_the_edge;
  } else {
    return simd::map([](auto a) { return sycl::log(a); }, x);
  }
}

template <typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> log1p(simd::Vec<T, N> x) {
  if constexpr (std::is_same_v<T, float>) {
    using V = simd::Vec<T, N>;
    const V sum = x + 1.0F;
    const V value = functions::log(sum);
    // What the sum lost to rounding, times the slope of the logarithm.
    const V corrected = value + ((x - (sum - 1.0F)) / sum);
    return x == 0 ? x : (magnitude(value) < kInfinity<T> ? corrected : value);
  } else {
    return simd::map([](auto a) { return sycl::log1p(a); }, x);
  }
}

/// The sine, or the cosine, which is the sine a quarter of a turn later.
template <bool IsCosine, typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> sinusoid(simd::Vec<T, N> x) {
  using V = simd::Vec<T, N>;
  const auto of_driver = [](V angle) PYNEEDLE_INLINE_LAMBDA {
    return simd::map([](auto a) { return IsCosine ? sycl::cos(a) : sycl::sin(a); }, angle);
  };
  if constexpr (std::is_same_v<T, float>) {
    constexpr int kMostBits = 15;
    const V shifted = (x * (2 * std::numbers::inv_pi_v<float>)) + kRoundingShift;
    const V quarters = shifted - kRoundingShift;
    // pi / 2 in three parts. Each product must reach its sum unrounded.
    const auto less = [&](V angle, float part) PYNEEDLE_INLINE_LAMBDA {
      return simd::map([](auto a, auto b, auto c) { return sycl::fma(a, b, c); }, quarters,
                       V(-part), angle);
    };
    const V r = less(less(less(x, 0x1.921fb6p0F), -0x1.777a5cp-25F), -0x1.ee59dap-50F);
    const V u = r * r;
    const V sine = r + (r * u * polynomial(u, -0.166666552F, 0.00833215099F, -0.000195135202F));
    const V cosine = polynomial(u, 1.0F, -0.5F, 0.0416666456F, -0.00138873316F, 2.44342136e-05F);
    const auto quadrant = bits_of(shifted) + (IsCosine ? 1U : 0U);
    V value =
        times_sign((quadrant & 1U) != 0 ? cosine : sine, __builtin_bit_cast(V, quadrant << 30U));
    if constexpr (!IsCosine) value = x == 0 ? x : value;
    if (all_fit(x, kMostBits)) return value;
    // Only the large lanes take the driver's: PoCL gets tiny ones wrong beside them.
    return magnitude(x) < float{1 << kMostBits} ? value : of_driver(x);
  } else {
    return of_driver(x);
  }
}

}  // namespace pyneedle::functions
