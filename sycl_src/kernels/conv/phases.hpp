#pragma once

// The input pixels that share a remainder by the stride (a phase) are all reached by the same taps.

#include "kernels/conv/patches.hpp"

namespace pyneedle {

/// One phase along one axis. Its tap `t` is the weight's tap `last_tap - t * period`.
struct PhaseAxis {
  PatchAxis patch;
  int64_t phase;
  int64_t last_tap;

  PYNEEDLE_INLINE PhaseAxis(const ConvAxis& axis, int64_t remainder, int64_t period)
      : phase(remainder), last_tap(axis.taps - 1) {
    const auto distance = [&] { return phase + axis.padding - (last_tap * axis.dilation); };
#pragma nounroll
    while (last_tap >= 0 && distance() % axis.stride != 0) --last_tap;
    patch = {.extent = axis.output,
             .positions = ceil_div(axis.input - phase, axis.stride),
             .taps = last_tap < 0 ? 0 : (last_tap / period) + 1,
             .origin = distance() / axis.stride,
             .step = 1,
             .tap_step = period * axis.dilation / axis.stride};
  }
};

/// A phase's part of the flipped weight, as a matrix with a row for each tap and filter, and a
/// column for each channel.
template <typename T>
struct PhaseWeight {
  gemm::Source<T> first_tap;  ///< at the group's first filter
  /// Elements from one of the phase's taps to the next. Both are negative.
  int64_t tap_down;
  int64_t tap_across;
  int64_t taps_across;
  int64_t filters;
  int64_t channel_stride;

  [[nodiscard]] PYNEEDLE_INLINE int64_t tap_offset(int64_t down, int64_t across) const {
    return (down * tap_down) + (across * tap_across);
  }

  [[nodiscard]] static PYNEEDLE_INLINE bool has_contiguous_rows() { return false; }

  /// As Matrix::pack_panel.
  template <int Lanes>
  PYNEEDLE_INLINE void pack_panel(const gemm::Block& block, gemm::Sum<T>* to) const {
#pragma nounroll
    for (int64_t done = 0; done < block.rows;) {
      const int64_t index = (block.row + done) / filters;
      const int64_t filter = (block.row + done) % filters;
      const int64_t count = smaller(filters - filter, block.rows - done);
      const gemm::Matrix<T> matrix{first_tap + tap_offset(index / taps_across, index % taps_across),
                                   1, channel_stride};
      matrix.template pack_panel<Lanes>({filter, count, block.column, block.columns},
                                        to + (done * round_up(block.columns, Lanes)));
      done += count;
    }
  }
};

}  // namespace pyneedle
