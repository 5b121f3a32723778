#pragma once

// How a product's kernels read their operands. Their `T` is float, double or Mixed.

#include "kernels/common/mixed.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/gemm/precision.hpp"

namespace pyneedle::gemm {

/// The nearest values that `Stored` holds. A zero may lose its sign, which no sum can show.
template <Narrow Stored, int N>
PYNEEDLE_INLINE simd::Vec<float, N> round_factors(simd::Vec<float, N> values) {
  using Floats = simd::Vec<float, N>;
  using Words = simd::Vec<std::int32_t, N>;
  if constexpr (std::is_same_v<Stored, BFloat16>) {
    return simd::rounded_to<Stored, N>(values);
  } else {
    // This takes a third of the steps of encoding and decoding. Beside a number 1.5 * 2^13 times
    // as large, a float32 keeps float16's bits, so an addition rounds it.
    constexpr std::int32_t kLeastExponent = (127 - 14) << 23;
    constexpr std::int32_t kMostExponent = (127 + 16) << 23;
    Words exponent = __builtin_bit_cast(Words, values) & 0x7F800000;
    exponent = exponent < kLeastExponent ? Words(kLeastExponent) : exponent;
    exponent = exponent > kMostExponent ? Words(kMostExponent) : exponent;
    const auto large = __builtin_bit_cast(Floats, Words(exponent + (13 << 23) + (1 << 22)));
    // The scaling overflows for just those values that float16 cannot hold.
    return (((values + large) - large) * 0x1p112F) * 0x1p-112F;
  }
}

/// A pointer to float32 values, which are rounded to `Stored` as they are read.
template <Narrow Stored>
struct RoundingIn {
  const float* data;

  PYNEEDLE_INLINE RoundingIn operator+(int64_t count) const { return {data + count}; }
  PYNEEDLE_INLINE RoundingIn& operator+=(int64_t count) { return *this = *this + count; }
  PYNEEDLE_INLINE float operator[](int64_t at) const { return Stored(data[at]); }
};

/// A pointer to a product's factors, in dtypes that are known only at run time.
struct FactorsIn {
  MixedIn values;
  /// What float32 values are rounded to as they are read.
  DType factors = DType::float32;

  /// Calls `body` with a typed pointer or a RoundingIn.
  template <typename Body>
  PYNEEDLE_INLINE auto visit(const Body& body) const {
    if (values.dtype == DType::bfloat16) return body(as<BFloat16>());
    if (values.dtype == DType::float16) return body(as<Float16>());
    if (factors == DType::bfloat16) return body(RoundingIn<BFloat16>{as<float>()});
    if (factors == DType::float16) return body(RoundingIn<Float16>{as<float>()});
    return body(as<float>());
  }

  /// The same where the factors are known to be bfloat16, which leaves less to compile.
  template <typename Body>
  PYNEEDLE_INLINE auto visit_bfloat16(const Body& body) const {
    if (values.dtype == DType::bfloat16) return body(as<BFloat16>());
    return body(RoundingIn<BFloat16>{as<float>()});
  }

  template <typename Stored>
  [[nodiscard]] PYNEEDLE_INLINE const Stored* as() const {
    return reinterpret_cast<const Stored*>(values.data);
  }

  PYNEEDLE_INLINE FactorsIn operator+(int64_t count) const { return {values + count, factors}; }
  PYNEEDLE_INLINE FactorsIn& operator+=(int64_t count) { return *this = *this + count; }
  PYNEEDLE_INLINE int64_t operator-(FactorsIn other) const {
    return (values.data - other.values.data) >> (values.dtype == DType::float32 ? 2 : 1);
  }
  PYNEEDLE_INLINE bool operator<=(FactorsIn other) const {
    return values.data <= other.values.data;
  }

  PYNEEDLE_INLINE float operator[](int64_t at) const {
    return visit([&](auto from) PYNEEDLE_INLINE_LAMBDA { return float(from[at]); });
  }
  PYNEEDLE_INLINE float operator*() const { return (*this)[0]; }
};

/// Stands for T in a product whose factors, operands or result have 16 bits.
struct Mixed {};

/// How a kernel points to factors of T.
template <typename T>
using Source = std::conditional_t<std::is_same_v<T, Mixed>, FactorsIn, const T*>;

/// The type that they are read as, and summed in.
template <typename T>
using Sum = std::conditional_t<std::is_same_v<T, Mixed>, float, T>;

/// Calls `body` with a pointer whose loads take no branch.
template <typename Pointer, typename Body>
PYNEEDLE_INLINE auto visit(Pointer pointer, const Body& body) {
  if constexpr (requires { pointer.visit(body); }) {
    return pointer.visit(body);
  } else {
    return body(pointer);
  }
}

template <typename Stored>
PYNEEDLE_INLINE const std::byte* address_of(const Stored* pointer) {
  return reinterpret_cast<const std::byte*>(pointer);
}
template <typename Byte>
PYNEEDLE_INLINE const std::byte* address_of(MixedPointer<Byte> pointer) {
  return pointer.data;
}
PYNEEDLE_INLINE const std::byte* address_of(FactorsIn pointer) { return pointer.values.data; }

template <typename T>
Source<T> source(const Submission& submission, int operand, [[maybe_unused]] DType factors) {
  if constexpr (std::is_same_v<T, Mixed>) {
    return {MixedStorage::at(submission, operand), factors};
  } else {
    return submission.data<T>(operand);
  }
}

/// `array` in a dtype that a product can read as `factors`. That seldom takes a copy.
inline Array as_factor(const Array& array, DType factors) {
  const DType dtype = array.dtype();
  const bool rounds = dtype == DType::float32 && is_narrow(factors);
  const bool widens = is_narrow(dtype) && factors == DType::float32;
  return rounds || widens ? array : as_dtype(array, factors);
}

/// Calls `body.template operator()<T>()` for a product whose result is operand 0.
template <typename Body>
void dispatch_product(const Submission& submission, DType factors, const Body& body) {
  const DType dtype = submission.array(0).dtype();
  const Launch& record = submission.record();
  if (is_narrow(factors) || has_narrow_operand(record) || record.epilogue.chain) {
    body.template operator()<Mixed>();
  } else {
    dispatch_float(dtype, body);
  }
}

}  // namespace pyneedle::gemm

namespace pyneedle::simd {

// `count`, if given, is how many lanes exist.
template <std::same_as<float> T = float, int N = kLanes<T>, Narrow Stored, typename... Count>
PYNEEDLE_INLINE Vec<float, N> load(gemm::RoundingIn<Stored> from, Count... count) {
  return gemm::round_factors<Stored, N>(load<float, N>(from.data, count...));
}

template <std::same_as<float> T = float, int N = kLanes<T>, typename... Count>
PYNEEDLE_INLINE Vec<float, N> load(gemm::FactorsIn from, Count... count) {
  return from.visit([&](auto typed) PYNEEDLE_INLINE_LAMBDA -> Vec<float, N> {
    return load<float, N>(typed, count...);
  });
}

}  // namespace pyneedle::simd
