#pragma once

// Clang's vector types, which DPC++ and AdaptiveCpp share, and which compile to faster code than
// sycl::vec.

#include <sycl/sycl.hpp>

#include "base/arithmetic.hpp"
#include "base/compiler.hpp"
#include "kernels/common/float16.hpp"

namespace pyneedle::simd {

/// One cache line. A CPU with narrower registers splits it.
template <typename T>
inline constexpr int kLanes = 64 / sizeof(T);

template <typename T, int N = kLanes<T>>
using Vec = T __attribute__((ext_vector_type(N)));

template <typename T, int N>
struct __attribute__((packed, may_alias)) Unaligned {
  Vec<T, N> value;
};

template <typename T, int N = kLanes<T>>
PYNEEDLE_INLINE Vec<T, N> load(const T* from) {
  return reinterpret_cast<const Unaligned<T, N>*>(from)->value;
}

template <typename T, int N>
PYNEEDLE_INLINE void store(T* to, Vec<T, N> value) {
  reinterpret_cast<Unaligned<T, N>*>(to)->value = value;
}

/// What a GPU moves in one instruction: 16 bytes, at a multiple of 16.
template <typename T>
inline constexpr int kChunk = 16 / sizeof(T);

template <typename T, int N>
struct __attribute__((may_alias)) Aligned {
  Vec<T, N> value;
};

/// `from` must be a multiple of the vector's size. A GPU splits any other load into scalars.
template <typename T, int N = kChunk<T>>
PYNEEDLE_INLINE Vec<T, N> load_aligned(const T* from) {
  return reinterpret_cast<const Aligned<T, N>*>(from)->value;
}

template <typename T, int N>
PYNEEDLE_INLINE void store_aligned(T* to, Vec<T, N> value) {
  reinterpret_cast<Aligned<T, N>*>(to)->value = value;
}

/// Whether chunks may be read at `address`. Null, for an absent operand, counts as aligned.
inline bool is_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % 16 == 0;
}

/// Reads only the first `count` lanes from memory; the rest are zero.
template <typename T, int N = kLanes<T>>
PYNEEDLE_INLINE Vec<T, N> load(const T* from, int64_t count) {
  if (count >= N) return load<T, N>(from);
  Vec<T, N> value = 0;
#pragma nounroll
  for (int lane = 0; lane < count; ++lane) value[lane] = from[lane];
  return value;
}

template <typename T, int N>
PYNEEDLE_INLINE void store(T* to, Vec<T, N> value, int64_t count) {
  if (count >= N) {
    store<T, N>(to, value);
    return;
  }
#pragma nounroll
  for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
}

template <typename To, typename From, int N>
PYNEEDLE_INLINE Vec<To, N> convert(Vec<From, N> value) {
  return __builtin_convertvector(value, Vec<To, N>);
}

template <Narrow Stored, int N>
PYNEEDLE_INLINE Vec<float, N> decode(Vec<std::uint16_t, N> bits) {
  return Stored::Format::template decode<Vec<float, N>>(convert<std::uint32_t>(bits));
}

template <Narrow Stored, int N>
PYNEEDLE_INLINE Vec<std::uint16_t, N> encode(Vec<float, N> values) {
  return convert<std::uint16_t>(Stored::Format::template encode<Vec<std::uint32_t, N>>(values));
}

/// The nearest values that `Stored` holds.
template <Narrow Stored, int N>
PYNEEDLE_INLINE Vec<float, N> rounded_to(Vec<float, N> values) {
  using Format = typename Stored::Format;
  return Format::template decode<Vec<float, N>>(
      Format::template encode<Vec<std::uint32_t, N>>(values));
}

// 16-bit floats are loaded and stored as float32. `count`, if given, is how many lanes exist.
template <std::same_as<float> T = float, int N = kLanes<T>, Narrow Stored, typename... Count>
PYNEEDLE_INLINE Vec<float, N> load(const Stored* from, Count... count) {
  return decode<Stored, N>(
      load<std::uint16_t, N>(reinterpret_cast<const std::uint16_t*>(from), count...));
}

template <std::same_as<float> T, int N, Narrow Stored, typename... Count>
PYNEEDLE_INLINE void store(Stored* to, Vec<T, N> values, Count... count) {
  store<std::uint16_t, N>(reinterpret_cast<std::uint16_t*>(to), encode<Stored, N>(values),
                          count...);
}

template <std::same_as<float> T = float, int N = kChunk<T>, Narrow Stored>
PYNEEDLE_INLINE Vec<float, N> load_aligned(const Stored* from) {
  return decode<Stored, N>(
      load_aligned<std::uint16_t, N>(reinterpret_cast<const std::uint16_t*>(from)));
}

template <std::same_as<float> T, int N, Narrow Stored>
PYNEEDLE_INLINE void store_aligned(Stored* to, Vec<T, N> values) {
  store_aligned<std::uint16_t, N>(reinterpret_cast<std::uint16_t*>(to), encode<Stored, N>(values));
}

/// A count as a float. Intel's CPU driver makes a plain conversion from 64 bits a library call,
/// which spills every vector register.
template <typename T>
PYNEEDLE_INLINE T from_count(int64_t count) {
  return (T(static_cast<std::int32_t>(count >> 24)) * T(0x1p24F)) +
         T(static_cast<std::int32_t>(count & 0xFFFFFF));
}

/// A bit cast that also takes the sycl::vec of DPC++ 2024, which is not trivially copyable.
template <typename To, typename From>
PYNEEDLE_INLINE To same_bits(const From& from) {
  if constexpr (std::is_trivially_copyable_v<To> && std::is_trivially_copyable_v<From>) {
    return __builtin_bit_cast(To, from);
  } else {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    __builtin_memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
    return to;
  }
}

/// Applies one of SYCL's math functions, which take sycl::vec.
template <typename Function, typename T, int N, typename... More>
PYNEEDLE_INLINE Vec<T, N> map(Function function, Vec<T, N> first, More... more) {
  using SyclVec = sycl::vec<T, N>;
  const SyclVec result = function(same_bits<SyclVec>(first), same_bits<SyclVec>(more)...);
  return same_bits<Vec<T, N>>(result);
}

template <typename T, int N>
PYNEEDLE_INLINE Vec<T, N> exp(Vec<T, N> x) {
  return map([](auto v) { return sycl::exp(v); }, x);
}

template <typename T, int N>
PYNEEDLE_INLINE Vec<T, N> sqrt(Vec<T, N> x) {
  return map([](auto v) { return sycl::sqrt(v); }, x);
}

// These three let a NaN through, as PyTorch's do. V is a vector or a scalar.
template <typename V>
PYNEEDLE_INLINE V maximum(V a, V b) {
  return a > b || a != a ? a : b;
}

template <typename V>
PYNEEDLE_INLINE V minimum(V a, V b) {
  return a < b || a != a ? a : b;
}

template <typename V>
PYNEEDLE_INLINE V relu(V x) {
  return x < V(0) ? V(0) : x;
}

/// ReLU's gradient: `grad`, but zero where the input or the output `x` is not positive.
template <typename V>
PYNEEDLE_INLINE V relu_gate(V grad, V x) {
  return x <= V(0) ? V(0) : grad;
}

/// Folds the lanes into one value, as a tree.
template <typename T, int N, typename Combine>
PYNEEDLE_INLINE T fold(Vec<T, N> value, Combine combine) {
  if constexpr (N == 2) {
    return combine(T(value.x), T(value.y));
  } else {
    return fold<T, N / 2>(combine(Vec<T, N / 2>(value.lo), Vec<T, N / 2>(value.hi)), combine);
  }
}

template <typename T, int N>
PYNEEDLE_INLINE T sum(Vec<T, N> value) {
  return fold<T, N>(value, [](auto a, auto b) { return a + b; });
}

/// Transposes an 8 x 8 block held in rows.
template <typename T>
PYNEEDLE_INLINE void transpose(Vec<T, 8> (&rows)[8]) {
  Vec<T, 8> pairs[8];
  Vec<T, 8> quads[8];
#pragma unroll
  for (int i = 0; i < 8; i += 2) {
    pairs[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
#pragma unroll
  for (int i = 0; i < 8; i += 2) {
    const int from = (i & 4) + ((i >> 1) & 1);
    quads[i] = __builtin_shufflevector(pairs[from], pairs[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    quads[i + 1] =
        __builtin_shufflevector(pairs[from], pairs[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    rows[i] = __builtin_shufflevector(quads[i], quads[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    rows[i + 4] = __builtin_shufflevector(quads[i], quads[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

/// 0, 1, 2, ...
template <typename T, int N = kLanes<T>>
PYNEEDLE_INLINE Vec<T, N> lane_numbers() {
  Vec<T, N> numbers = 0;
#pragma unroll
  for (int lane = 0; lane < N; ++lane) numbers[lane] = T(lane);
  return numbers;
}

}  // namespace pyneedle::simd
