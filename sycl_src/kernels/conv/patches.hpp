#pragma once

#include "kernels/conv/dense.hpp"
#include "kernels/conv/record.hpp"
#include "kernels/gemm/matrix.hpp"

namespace pyneedle {

/// Along one axis, tap `t` of position `p` reads pixel `origin + p * step + t * tap_step`.
struct PatchAxis {
  int64_t extent;
  int64_t positions;
  int64_t taps;
  int64_t origin;
  int64_t step;
  int64_t tap_step;
};

PYNEEDLE_INLINE PatchAxis patch_axis(const ConvAxis& axis) {
  return {axis.input, axis.output, axis.taps, -axis.padding, axis.stride, axis.dilation};
}

/// Where patches lie in their images.
struct PatchGrid {
  int64_t channels;
  int64_t pixel_stride;
  PatchAxis height;
  PatchAxis width;
};

/// The im2col matrix of a batch of channels-last images, read a block at a time. It has a row for
/// each position, and a column for each tap and channel. Pixels outside the image are zero.
template <typename T>
struct Patches : PatchGrid {
  Dense<T> images;  ///< from the first channel that is read

  /// As Matrix::copy.
  template <int Lanes, typename To>
  PYNEEDLE_INLINE void copy(const gemm::Block& block, To* to, int64_t pitch) const {
    if constexpr (Narrow<To>) {
      // The images are stored as the factors, so only bits move.
      const auto* const bits = reinterpret_cast<const std::uint16_t*>(images.data.data);
      copy_runs<Lanes>(bits, bits + images.size, block, &to->bits, pitch);
    } else {
      images.visit([&](const auto* data, const auto* end)
                       PYNEEDLE_INLINE_LAMBDA { copy_runs<Lanes>(data, end, block, to, pitch); });
    }
  }

 private:
  template <int Lanes, typename Stored, typename To>
  PYNEEDLE_INLINE void copy_runs(const Stored* data, const Stored* end, const gemm::Block& block,
                                 To* to, int64_t pitch) const {
    // A run is the taps that are neighbours in memory: a whole kernel row, or else one tap.
    const int64_t run_taps = width.tap_step == 1 && channels == pixel_stride ? width.taps : 1;
    const int64_t run_length = run_taps * channels;
    const int64_t last = block.column + block.columns;
    // From left to right, since each copy may spill into the next run's place.
#pragma nounroll
    for (int64_t column = block.column; column < last;) {
      const int64_t run = column / run_length;
      const int64_t begin = column - (run * run_length);
      const int64_t count = smaller(run_length - begin, last - column);
      copy_run<Lanes>(data, end, {block.row, block.rows, begin, count}, run * run_taps, run_taps,
                      to + (column - block.column), pitch);
      column += count;
    }
  }

  /// `block`'s columns count from the start of the run.
  template <int Lanes, typename Stored, typename To>
  PYNEEDLE_INLINE void copy_run(const Stored* data, const Stored* end, const gemm::Block& block,
                                int64_t first_tap, int64_t taps, To* to, int64_t pitch) const {
    const int64_t top = height.origin + (first_tap / width.taps * height.tap_step);
    const int64_t left = width.origin + (first_tap % width.taps * width.tap_step);
    int64_t across = block.row % width.positions;
    int64_t down = block.row / width.positions % height.positions;
    int64_t image = block.row / width.positions / height.positions;
#pragma nounroll
    for (int64_t remaining = block.rows; remaining > 0; across = 0) {
      const int64_t positions = smaller(width.positions - across, remaining);
      const int64_t y = top + (down * height.step);
      const bool inside = y >= 0 && y < height.extent;
      const int64_t line = ((image * height.extent) + y) * width.extent;
      int64_t x = left + (across * width.step);
#pragma nounroll
      for (int64_t i = 0; i < positions; ++i, x += width.step, to += pitch) {
        const Stored* from = data + ((line + x) * pixel_stride) + block.column;
        if (inside && x >= 0 && x + taps <= width.extent) {
          gemm::copy_line<Lanes>(from, end, block.columns, to);
          continue;
        }
        const int64_t begin = smaller(larger((-x * channels) - block.column, 0), block.columns);
        const int64_t stop =
            inside ? smaller(((width.extent - x) * channels) - block.column, block.columns) : 0;
        gemm::fill_zeros<Lanes>(to, begin);
        if (stop > begin) gemm::copy_line<Lanes>(from + begin, end, stop - begin, to + begin);
        gemm::fill_zeros<Lanes>(to + larger(stop, begin), block.columns - larger(stop, begin));
      }
      remaining -= positions;
      if (++down == height.positions) {
        down = 0;
        ++image;
      }
    }
  }
};

}  // namespace pyneedle
