#pragma once

// A scan's operands have the shape (outer, length, inner), and are dense but for the direction of
// the middle axis. Long lines are cut into parts. The sum of all that comes before each part is
// worked out first, so the parts are independent.

#include "launch/submission.hpp"

namespace pyneedle::scan {

template <typename T>
struct Lines {
  T* out;
  const T* x;
  /// (outer, parts - 1, inner): the running sum at the end of each part. Absent for a single part.
  const T* part_ends;
  int64_t outer;
  int64_t length;
  int64_t inner;
  /// From one element of a line to the next.
  int64_t step;
  int64_t part_length;
  int64_t parts;

  explicit Lines(const Submission& submission)
      : out(submission.data<T>(0)),
        x(submission.data<T>(1)),
        part_ends(submission.data<T>(2)),
        outer(submission.array(0).extent(0)),
        length(submission.array(0).extent(1)),
        inner(submission.array(0).extent(2)),
        step(submission.array(0).stride(1)),
        part_length(submission.params<int64_t>()),
        parts(ceil_div(length, part_length)) {}

  /// The offset of a part's first element, in the first column.
  [[nodiscard]] PYNEEDLE_INLINE int64_t offset(int64_t block, int64_t part) const {
    return (block * length * inner) + (part * part_length * step);
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t length_of(int64_t part) const {
    return smaller(part_length, length - (part * part_length));
  }

  [[nodiscard]] PYNEEDLE_INLINE T sum_before(int64_t block, int64_t part, int64_t column) const {
    return part == 0 ? T(0) : part_ends[(((block * (parts - 1)) + part - 1) * inner) + column];
  }
};

}  // namespace pyneedle::scan
