#pragma once

// The CPU schedule of one step of an expression: a loop over a few rows that lie in the cache.

#include "kernels/elementwise/formulas.hpp"

namespace pyneedle {

/// What the steps go through: rows of whole vectors.
struct Sweep {
  int64_t rows;
  int64_t length;
};

/// Where a value lies during a sweep: in its array if that fits, else in a strip.
template <typename T>
struct Rows {
  const T* data;
  int64_t row_step;
  /// From one vector to the next. It is zero for a value that is the same throughout a row.
  int64_t step = simd::kLanes<T>;

  [[nodiscard]] PYNEEDLE_INLINE Rows row(int64_t at) const {
    return {data + (at * row_step), row_step, step};
  }

  PYNEEDLE_INLINE simd::Vec<T> next() {
    const simd::Vec<T> values = simd::load(data);
    data += step;
    return values;
  }
};

/// Where a step may leave its result.
template <typename T>
struct TargetRows {
  T* data;
  int64_t row_step;
  /// Whether the result must lie here. Otherwise a plain copy may stay where its operand is.
  bool is_required;
};

/// Fills `target` with `function` of as many of the operands as it takes.
template <typename T, typename Function>
PYNEEDLE_INLINE void map_rows(const Function& function, Rows<T> first, Rows<T> second,
                              Rows<T> third, TargetRows<T> target, Sweep sweep) {
  using V = simd::Vec<T>;
#pragma nounroll
  for (int64_t row = 0; row < sweep.rows; ++row) {
    Rows<T> a = first.row(row);
    Rows<T> b = second.row(row);
    Rows<T> c = third.row(row);
    T* to = target.data + (row * target.row_step);
#pragma nounroll
    for (const T* end = to + sweep.length; to < end; to += simd::kLanes<T>) {
      if constexpr (std::is_invocable_v<Function, V>) {
        simd::store(to, V(function(a.next())));
      } else if constexpr (std::is_invocable_v<Function, V, V>) {
        simd::store(to, V(function(a.next(), b.next())));
      } else {
        simd::store(to, V(function(a.next(), b.next(), c.next())));
      }
    }
  }
}

/// Returns where the result lies.
template <typename T>
PYNEEDLE_INLINE Rows<T> run_step(Opcode op, Rounding rounding, Rows<T> first, Rows<T> second,
                                 Rows<T> third, TargetRows<T> target, Sweep sweep) {
  Rows<T> result = first;
  const auto apply = [&](auto function) PYNEEDLE_INLINE_LAMBDA {
    map_rows(function, result, second, third, target, sweep);
    result = {target.data, target.row_step};
  };
  const bool must_copy = rounding == Rounding::none && (target.is_required || first.step == 0);
  if (op != Opcode::copy || must_copy) with_operation<T, simd::kLanes<T>>(op, apply);
  with_rounding<T, simd::kLanes<T>>(rounding, apply);
  return result;
}

}  // namespace pyneedle
