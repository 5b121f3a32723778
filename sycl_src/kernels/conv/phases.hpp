#pragma once

// The input pixels that share a remainder by the stride (a phase) are all reached by the same taps.

#include "kernels/conv/gpu.hpp"
#include "kernels/conv/record.hpp"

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
  const T* first_tap;  ///< at the group's first filter
  /// Elements from one of the phase's taps to the next. Both are negative.
  int64_t tap_down;
  int64_t tap_across;
  int64_t taps_across;
  int64_t filters;
  int64_t channel_stride;

  [[nodiscard]] PYNEEDLE_INLINE const T* tap(int64_t down, int64_t across) const {
    return first_tap + (down * tap_down) + (across * tap_across);
  }

  [[nodiscard]] static PYNEEDLE_INLINE bool has_contiguous_rows() { return false; }

  /// As Matrix::pack_panel.
  template <int Lanes>
  PYNEEDLE_INLINE void pack_panel(const gemm::Block& block, T* to) const {
#pragma nounroll
    for (int64_t done = 0; done < block.rows;) {
      const int64_t index = (block.row + done) / filters;
      const int64_t filter = (block.row + done) % filters;
      const int64_t count = smaller(filters - filter, block.rows - done);
      const gemm::Matrix<T> matrix{tap(index / taps_across, index % taps_across), 1,
                                   channel_stride};
      matrix.template pack_panel<Lanes>({filter, count, block.column, block.columns},
                                        to + (done * round_up(block.columns, Lanes)));
      done += count;
    }
  }
};

/// Reads a PhaseWeight under the GPU schedule, in runs of filters.
template <typename S>
class PhaseWeightReader {
  using T = typename S::Value;
  using Share = typename S::Share;

 public:
  PYNEEDLE_INLINE PhaseWeightReader(const PhaseWeight<T>& weight,
                                    const gemm::gpu::SliceOrigin& origin, int member)
      : share(member, true),
        weight_(weight),
        radices_(weight.taps_across, weight.filters),
        row_(origin.depth + share.depth, radices_),
        step_(slice_step<S>(radices_)),
        room_(origin.room - share.side),
        aligned_(gemm::gpu::holds_aligned_runs(weight.first_tap, weight.filters)) {
    weight_.first_tap += (origin.side + share.side) * weight.channel_stride;
  }

  PYNEEDLE_INLINE void fetch(gemm::gpu::Run<T> (&runs)[S::kRuns], int depth) {
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) {
      const int side = i * Share::kSideGap;
      runs[i] = read(side * weight_.channel_stride, side < room_ ? depth - share.depth : 0);
    }
    row_.advance(step_, radices_);
  }

  Share share;

 private:
  [[nodiscard]] PYNEEDLE_INLINE gemm::gpu::Run<T> read(int64_t shift, int count) const {
    constexpr int kRun = gemm::gpu::kRun;
    gemm::gpu::Run<T> run = 0;
    Odometer row = row_;
    const auto at = [&] { return weight_.tap(row.high, row.middle) + row.low + shift; };
    if (!S::kGeneral || aligned_) {
      if (count > 0) run = gemm::gpu::load_run(at());
      return run;
    }
    const Odometer one(1, radices_);
#pragma unroll
    for (int i = 0; i < kRun; ++i, row.advance(one, radices_)) {
      if (i < count) run[i] = *in_device_memory(at());
    }
    return run;
  }

  PhaseWeight<T> weight_;
  Odometer::Radices radices_;
  Odometer row_;
  Odometer step_;
  int room_;
  bool aligned_;
};

}  // namespace pyneedle
