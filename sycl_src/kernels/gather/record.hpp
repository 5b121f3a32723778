#pragma once

// What the two schedules of gather.hpp's kernels share.

#include "base/compiler.hpp"
#include "kernels/common/dispatch.hpp"
#include "launch/launch.hpp"

namespace pyneedle::lookup {

inline constexpr int64_t kNoRow = -1;

/// Whether `index` is in [0, bound).
PYNEEDLE_INLINE bool is_below(int64_t index, int64_t bound) {
  return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(bound);
}

struct Range {
  int64_t bound;
  bool wraps;

  [[nodiscard]] PYNEEDLE_INLINE int64_t position(int64_t index) const {
    if (index >= bound || index < (wraps ? -bound : 0)) return kNoRow;
    return index < 0 ? index + bound : index;
  }

  /// The row at position `inner` along this axis, and `outer` along the earlier ones.
  [[nodiscard]] PYNEEDLE_INLINE int64_t row(int64_t outer, int64_t inner) const {
    return inner < 0 || outer < 0 ? kNoRow : (outer * bound) + inner;
  }
};

struct Table {
  int row_axes;
  int64_t rows;
  int64_t width;
  bool add;
};

/// Scatter changes a table where it lies, and so needs every width. A bool is its byte.
template <typename Body>
void dispatch_stored(DType dtype, const Body& body) {
  if (item_size(dtype) == 1) return body.template operator()<std::uint8_t>();
  if (dtype == DType::int32) return body.template operator()<std::int32_t>();
  dispatch_number(dtype, body);
}

inline Dims after(const Dims& dims, int count) {
  return Dims::of({dims.begin() + count, dims.end()});
}

/// What `row_positions` needs for `size` indices, and `true_positions` for a mask of that size.
Scratch positions_scratch(const Device& device, int64_t size);

void row_positions_on_gpu(const Submission& submission);
void true_positions_on_gpu(const Submission& submission);
void gather_on_gpu(const Submission& submission);
void scatter_on_gpu(const Submission& submission);

}  // namespace pyneedle::lookup
