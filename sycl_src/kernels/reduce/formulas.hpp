#pragma once

// The arithmetic of reductions, which both schedules share.

#include <limits>

#include "kernels/common/simd.hpp"
#include "kernels/reduce/reduce.hpp"

namespace pyneedle {

template <typename T>
constexpr T identity_of(Reduction op) {
  using Limits = std::numeric_limits<T>;
  if (op == Reduction::max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (op == Reduction::min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return 0;
}

/// What an element adds to its reduction.
template <typename Value>
PYNEEDLE_INLINE Value term_of(Reduction op, Value element) {
  return op == Reduction::sum_of_squares ? element * element : element;
}

/// The reduction of the results of a long reduction's parts.
inline Reduction for_parts(Reduction op) {
  return op == Reduction::sum_of_squares ? Reduction::sum : op;
}

/// The dtype of those results, in which a 16-bit float is not rounded yet.
inline DType for_parts(DType dtype) { return is_narrow(dtype) ? computed_in(dtype) : dtype; }

template <typename Value>
PYNEEDLE_INLINE Value combine_by(Reduction op, Value a, Value b) {
  if (op == Reduction::max) return simd::maximum(a, b);
  return op == Reduction::min ? simd::minimum(a, b) : a + b;
}

/// Whether a `later` value takes the place of the `best` so far. The first NaN keeps it.
template <typename Value>
PYNEEDLE_INLINE auto displaces(Value later, Value best, bool largest) {
  return best == best && !(largest ? later <= best : later >= best);
}

}  // namespace pyneedle
