#pragma once

// The arithmetic of reductions, which both schedules share.

#include <limits>

#include "kernels/common/simd.hpp"
#include "kernels/reduce/reduce.hpp"

namespace pyneedle {

template <typename T>
T identity_of(Reduction op) {
  using Limits = std::numeric_limits<T>;
  if (op == Reduction::max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (op == Reduction::min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return 0;
}

template <typename Value>
PYNEEDLE_INLINE Value combine_by(Reduction op, Value a, Value b) {
  if (op == Reduction::max) return simd::maximum(a, b);
  return op == Reduction::min ? simd::minimum(a, b) : a + b;
}

/// Whether a `later` value takes the place of the `best` so far. The first NaN keeps it.
template <typename T>
PYNEEDLE_INLINE bool displaces(T later, T best, bool largest) {
  return best == best && !(largest ? later <= best : later >= best);
}

}  // namespace pyneedle
