#pragma once

// Partial and strided chunks for GPU schedules. No lane is picked by a run-time value, which would
// move the vector from registers to the stack.

#include <utility>

#include "kernels/common/mixed.hpp"
#include "kernels/common/simd.hpp"

namespace pyneedle {

/// Calls `body(i)` for each i in [0, Count), as a constant, until it returns false.
template <int Count, typename Body>
PYNEEDLE_INLINE void unrolled_while(const Body& body) {
  [&]<int... I>(std::integer_sequence<int, I...>) PYNEEDLE_INLINE_LAMBDA {
    static_cast<void>((body(std::integral_constant<int, I>()) && ...));
  }(std::make_integer_sequence<int, Count>());
}

namespace simd {

/// Reads `count` values, `step` apart. The other lanes are zero.
template <int N, typename T>
PYNEEDLE_INLINE Vec<Widened<T>, N> load_lanes(const T* from, int64_t step, int count) {
  Vec<Widened<T>, N> value = 0;
#pragma unroll
  for (int lane = 0; lane < N; ++lane) {
    if (lane < count) value[lane] = from[lane * step];
  }
  return value;
}

template <typename T, int N, typename Stored>
PYNEEDLE_INLINE void store_lanes(Stored* to, int64_t step, Vec<T, N> value, int count) {
#pragma unroll
  for (int lane = 0; lane < N; ++lane) {
    if (lane < count) to[lane * step] = Stored(value[lane]);
  }
}

/// Moves up to N neighbouring values, where `count` is how many the array has left, if any.
/// 16-bit floats are read and written as float32.
template <int N>
struct ChunkAccess {
  static constexpr int kLanes = N;

  /// Whether every address is a multiple of its vector's size.
  bool aligned;

  template <typename Stored>
  PYNEEDLE_INLINE Vec<Widened<Stored>, N> load(const Stored* from, int64_t count) const {
    if (aligned && count >= N) return load_aligned<Widened<Stored>, N>(from);
    return load_lanes<N>(from, 1, static_cast<int>(smaller(larger(count, 0), N)));
  }

  template <typename Stored>
  PYNEEDLE_INLINE void store(Stored* to, Vec<Widened<Stored>, N> value, int64_t count) const {
    using T = Widened<Stored>;
    if (aligned && count >= N) return store_aligned<T, N>(to, value);
    store_lanes<T, N>(to, 1, value, static_cast<int>(smaller(larger(count, 0), N)));
  }

  [[nodiscard]] PYNEEDLE_INLINE Vec<float, N> load(MixedIn from, int64_t count) const {
    return from.visit([&](const auto* stored)
                          PYNEEDLE_INLINE_LAMBDA { return load(stored, count); });
  }

  PYNEEDLE_INLINE void store(MixedOut to, Vec<float, N> value, int64_t count) const {
    to.visit([&](auto* stored) PYNEEDLE_INLINE_LAMBDA { store(stored, value, count); });
  }
};

/// The same interface for a CPU schedule, which needs no alignment.
template <int N>
struct LineAccess {
  static constexpr int kLanes = N;

  template <typename Stored>
  PYNEEDLE_INLINE Vec<Widened<Stored>, N> load(const Stored* from, int64_t count) const {
    return simd::load<Widened<Stored>, N>(from, count);
  }

  [[nodiscard]] PYNEEDLE_INLINE Vec<float, N> load(MixedIn from, int64_t count) const {
    return simd::load<float, N>(from, count);
  }

  template <typename Pointer, typename T>
  PYNEEDLE_INLINE void store(Pointer to, Vec<T, N> value, int64_t count) const {
    simd::store<T, N>(to, value, count);
  }
};

}  // namespace simd
}  // namespace pyneedle
