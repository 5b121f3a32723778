#pragma once

#include "kernels/conv/channelwise/record.hpp"
#include "kernels/conv/patches.hpp"

namespace pyneedle::channelwise::cpu {

inline constexpr int64_t kMaxTilePixels = 512;
inline constexpr int kMaxTapsInPlace = 9;

/// Sums in registers: the most that Intel's driver keeps in AVX2's 16. Five nearly divide the taps
/// of 3x3, 5x5 and 7x7, which are the sums of the weight's gradient.
constexpr int sums_for(int64_t vector_bytes, bool for_weight) {
  if (vector_bytes <= 32) return 7;
  return for_weight ? 5 : 6;
}

/// The source pixels that `positions` neighbouring results read.
PYNEEDLE_INLINE int64_t reach(const PatchAxis& axis, int64_t positions) {
  return axis.taps == 0 ? 0 : ((positions - 1) * axis.step) + ((axis.taps - 1) * axis.tap_step) + 1;
}

/// Neighbouring channels of the result, which are the lanes of one vector.
struct Strip {
  int64_t first;
  int64_t count;
};

/// How the result is cut into tiles, its channels into strips, and those into the shares of tasks.
struct Tiling {
  int64_t lanes;
  /// Whether each strip lies in one group, so that its lanes share every source value. If not,
  /// groups are packed tightly, and each lane gets source values of its own.
  bool shares_sources;
  /// The channels that are cut into strips together: a group's, or all.
  int64_t span;
  int64_t span_strips;
  int64_t strips;
  int64_t terms;

  int64_t rows = 0;
  int64_t columns = 0;
  int64_t tiles_down = 0;
  int64_t tiles_across = 0;
  /// The input's gradient has tiles for each phase.
  int64_t phases_down = 1;
  int64_t phases_across = 1;
  int64_t tiles;

  int64_t task_strips;
  int64_t strip_tasks;
  int64_t copy_elements = 0;
  /// Whether the window is depthwise and so small that it is read in place.
  bool is_in_place;
  /// What a task keeps for each of its strips: for the weight's gradient, the totals and their
  /// rounding errors, and for a window that is read in place, the weights.
  int64_t strip_elements = 0;
  int64_t workspace_elements;
  bool fits;

  Tiling(const DeviceInfo& device, DType dtype, const ConvGeometry& g, ConvDirection direction);

  [[nodiscard]] PYNEEDLE_INLINE Strip strip(int64_t index) const {
    const int64_t within = index % span_strips * lanes;
    return {(index / span_strips * span) + within, smaller(lanes, span - within)};
  }

  /// Whether a strip reads the same source values as the one before it.
  [[nodiscard]] PYNEEDLE_INLINE bool keeps_copy(int64_t index) const {
    return shares_sources && index % span_strips != 0;
  }

 private:
  void choose_tile(const PatchAxis& height, const PatchAxis& width, int64_t pixel_elements,
                   int64_t item);
};

}  // namespace pyneedle::channelwise::cpu
