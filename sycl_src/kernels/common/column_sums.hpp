#pragma once

// Kernels that sum down the columns of a dense matrix and then use the sums: batch norm, and the
// gradients of biases. A Body serves both schedules. For one vector of columns, `lanes`, it has:
//
//   ColumnSums<V> summarize(block)              over a few rows
//   static ColumnSums<V> merge(a, a_rows, b, b_rows)
//   void finish(lanes, sums)                    once, with the sums of all rows
//
// and, if it sets kApplies:
//
//   terms(lanes, sums), stored_terms(lanes)     what apply needs: from the sums, or after finish
//   void apply(block, terms)
//
// A block has `lanes`, `rows`, `for_each(visit(row))`, `load(from, row)` and
// `write(out, compute(row))`. A Body that has `for_matrix(index)` takes a stack of matrices, each
// with sums of its own, as group norm does.

#include <cstdint>

#include "base/arithmetic.hpp"
#include "base/compiler.hpp"

namespace pyneedle {

enum ColumnPhase : std::uint8_t { kSummarize = 1, kFinish = 2, kApply = 4 };

template <typename V>
struct ColumnSums {
  V first = 0;
  V second = 0;
};

/// The `merge` of a Body whose sums simply add.
struct AddsColumnSums {
  template <typename V>
  static PYNEEDLE_INLINE ColumnSums<V> merge(ColumnSums<V> a, int64_t /*a_rows*/, ColumnSums<V> b,
                                             int64_t /*b_rows*/) {
    return {a.first + b.first, a.second + b.second};
  }
};

template <typename Body>
concept AppliesColumnSums = Body::kApplies;

template <typename Body>
concept TakesManyMatrices = requires(const Body& body) { body.for_matrix(int64_t{0}); };

template <typename Body>
PYNEEDLE_INLINE Body for_matrix(const Body& body, int64_t matrix) {
  if constexpr (TakesManyMatrices<Body>) {
    return body.for_matrix(matrix);
  } else {
    return body;
  }
}

}  // namespace pyneedle
