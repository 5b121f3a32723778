#pragma once

// What each opcode computes, for both schedules.

#include "kernels/elementwise/functions.hpp"
#include "kernels/elementwise/rounding.hpp"
#include "launch/expression.hpp"
#include "launch/opcodes.hpp"

namespace pyneedle {

template <typename T>
T value_of(const Scalar& scalar) {
  return scalar.is_whole ? T(scalar.whole) : T(scalar.real);
}

template <typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> power(simd::Vec<T, N> base, simd::Vec<T, N> exponent) {
  using V = simd::Vec<T, N>;
  if constexpr (std::is_floating_point_v<T>) {
    // A CPU driver's pow is tens of times slower on a base that is zero or negative, so those
    // cases are settled here.
    using functions::kInfinity;
    const V size = functions::magnitude(base);
    V result = simd::map([](auto a, auto b) { return sycl::pow(a, b); }, size == 0 ? V(1) : size,
                         exponent);
    const V of_zero = exponent > 0 ? V(0) : (exponent < 0 ? V(kInfinity<T>) : exponent + T(1));
    result = size == 0 ? of_zero : result;
    const V half = exponent * T(0.5F);
    const auto is_whole = functions::round(exponent) == exponent;
    result =
        is_whole && functions::round(half) != half ? functions::times_sign(result, base) : result;
    return base < 0 && size < kInfinity<T> && !is_whole ? V(functions::kNotANumber<T>) : result;
  } else {
    // A negative power truncates to zero, unless the base is 1 or -1.
    V result = exponent < 0 && base != 1 && base != -1 ? V(0) : V(1);
#pragma nounroll
    for (V bits = exponent < 0 ? exponent & 1 : exponent; !all_fit(bits, 0); bits >>= 1) {
      result = (bits & 1) != 0 ? result * base : result;
      base *= base;
    }
    return result;
  }
}

/// Calls `each(function)`, with the function of one, two or three vectors that `op` stands for.
template <typename T, int N, typename Each>
PYNEEDLE_INLINE void with_operation(Opcode op, const Each& each) {
  using V = simd::Vec<T, N>;
  using Division = functions::FloorDivision<T, N>;
  // These two take generic functions, which are then compiled only for floats.
  const auto of_float = [&](auto function) {
    if constexpr (std::is_floating_point_v<T>) each([&](V a) { return function(a); });
  };
  const auto of_floats = [&](auto function) {
    if constexpr (std::is_floating_point_v<T>) each([&](V a, V b) { return function(a, b); });
  };
  const auto math = [&](auto function) {
    of_float([&](auto a) { return simd::map(function, a); });
  };
  const auto rounding = [&](auto function) {
    if constexpr (std::is_floating_point_v<T>) {
      math(function);
    } else {
      each([](V a) { return a; });
    }
  };
  const auto flag = [](auto holds) { return holds ? V(1) : V(0); };

  // clang-format off
  switch (op) {
    case Opcode::copy: return each([](V a) { return a; });
    case Opcode::negative: return each([](V a) { return -a; });
    case Opcode::absolute: return each([](V a) { return a <= 0 ? 0 - a : a; });
    case Opcode::sign: return each([&](V a) { return flag(a > 0) - flag(a < 0); });
    case Opcode::cube: return each([](V a) { return a * a * a; });
    case Opcode::relu: return each([](V a) { return simd::relu(a); });
    case Opcode::relu6: return each([](V a) { return V(6) < a ? V(6) : simd::relu(a); });
    case Opcode::floor: return rounding([](auto a) { return sycl::floor(a); });
    case Opcode::ceil: return rounding([](auto a) { return sycl::ceil(a); });
    case Opcode::trunc: return rounding([](auto a) { return sycl::trunc(a); });
    case Opcode::round: return rounding([](auto a) { return sycl::rint(a); });
    case Opcode::exp: return of_float([](auto a) { return functions::exp(a); });
    case Opcode::log: return of_float([](auto a) { return functions::log(a); });
    case Opcode::log1p: return of_float([](auto a) { return functions::log1p(a); });
    case Opcode::sqrt: return math([](auto a) { return sycl::sqrt(a); });
    case Opcode::tanh: return of_float([](auto a) { return functions::tanh(a); });
    case Opcode::sigmoid: return of_float([](auto a) { return simd::gate_sigmoid<T, N>(a); });
    case Opcode::gelu: return of_float([](auto a) { return a * functions::normal_cdf(a); });
    case Opcode::silu: return of_float([](auto a) { return a * simd::gate_sigmoid<T, N>(a); });
    case Opcode::sin: return of_float([](auto a) { return functions::sinusoid<false>(a); });
    case Opcode::cos: return of_float([](auto a) { return functions::sinusoid<true>(a); });
    case Opcode::erf: return of_float([](auto a) { return functions::erf(a); });
    case Opcode::add: return each([](V a, V b) { return a + b; });
    case Opcode::subtract: return each([](V a, V b) { return a - b; });
    case Opcode::multiply: return each([](V a, V b) { return a * b; });
    case Opcode::divide: return of_floats([](auto a, auto b) { return a / b; });
    case Opcode::gelu_slope:
      return of_floats([](auto grad, auto x) { return grad * functions::gelu_slope(x); });
    case Opcode::silu_slope:
      return of_floats([](auto grad, auto x) { return grad * functions::silu_slope(x); });
    case Opcode::floor_divide: return each([](V a, V b) { return Division(a, b).quotient; });
    case Opcode::remainder: return each([](V a, V b) { return Division(a, b).remainder; });
    case Opcode::power: return each([](V a, V b) { return power<T, N>(a, b); });
    case Opcode::maximum: return each([](V a, V b) { return simd::maximum(a, b); });
    case Opcode::minimum: return each([](V a, V b) { return simd::minimum(a, b); });
    case Opcode::relu_gate: return each([](V a, V b) { return simd::relu_gate(a, b); });
    case Opcode::relu6_gate: return each([](V a, V b) { return b <= 0 || b >= 6 ? V(0) : a; });
    case Opcode::equal: return each([&](V a, V b) { return flag(a == b); });
    case Opcode::not_equal: return each([&](V a, V b) { return flag(a != b); });
    case Opcode::less: return each([&](V a, V b) { return flag(a < b); });
    case Opcode::less_equal: return each([&](V a, V b) { return flag(a <= b); });
    case Opcode::greater: return each([&](V a, V b) { return flag(a > b); });
    case Opcode::greater_equal: return each([&](V a, V b) { return flag(a >= b); });
    case Opcode::where: return each([](V a, V b, V c) { return a != 0 ? b : c; });
    case Opcode::clip:
      return each([](V a, V low, V high) { return simd::minimum(simd::maximum(a, low), high); });
    case Opcode::leaky_gate: return each([](V a, V b, V slope) { return b > 0 ? a : a * slope; });
  }
  // clang-format on
}

/// `op` of as many of `operand(0)`, `operand(1)` and `operand(2)` as it takes.
template <typename T, int N, typename Operand>
PYNEEDLE_INLINE simd::Vec<T, N> apply_operation(Opcode op, const Operand& operand) {
  using V = simd::Vec<T, N>;
  const V a = operand(0);
  const V b = operand_count(op) > 1 ? operand(1) : V(0);
  const V c = operand_count(op) > 2 ? operand(2) : V(0);
  V result = 0;
  with_operation<T, N>(op, [&](auto function) PYNEEDLE_INLINE_LAMBDA {
    if constexpr (std::is_invocable_v<decltype(function), V>) {
      result = function(a);
    } else if constexpr (std::is_invocable_v<decltype(function), V, V>) {
      result = function(a, b);
    } else {
      result = function(a, b, c);
    }
  });
  return result;
}

/// Calls `each(function)` with the function of one vector that does `rounding`, if there is any.
/// Only float32 programs round.
template <typename T, int N, typename Each>
PYNEEDLE_INLINE void with_rounding(Rounding rounding, const Each& each) {
  if constexpr (std::is_same_v<T, float>) {
    using V = simd::Vec<T, N>;
    if (rounding == Rounding::bfloat16) each([](V a) { return simd::rounded_to<BFloat16, N>(a); });
    if (rounding == Rounding::float16) each([](V a) { return simd::rounded_to<Float16, N>(a); });
  }
}

}  // namespace pyneedle
