#pragma once

// A depthwise window of a few taps does too little arithmetic to repay a copy. So it is read in
// place, a pixel's channels at a time, which is also the order of memory.

#include "kernels/conv/channelwise/cpu_tile.hpp"
#include "kernels/gemm/output.hpp"

namespace pyneedle::channelwise::cpu {

/// Along one axis of a tile: how the window slides, and where its taps and results lie.
struct TileAxis {
  PatchAxis patch;
  int64_t first_tap;
  int64_t tap_step;
  int64_t first_result;
  int64_t result_step;
  int64_t results;

  [[nodiscard]] PYNEEDLE_INLINE int64_t tap(int64_t index) const {
    return first_tap + (index * tap_step);
  }
  [[nodiscard]] PYNEEDLE_INLINE int64_t result(int64_t position) const {
    return first_result + (position * result_step);
  }
};

template <typename T, int Lanes, typename Stored>
struct InPlaceWindow {
  using Real = gemm::Sum<T>;
  using V = simd::Vec<Real, Lanes>;

  const Stored* image;
  /// For each strip of the channels, a vector for each tap.
  const Real* weights;
  int64_t strip_step;
  int64_t channels;
  gemm::Output<T> output;

  /// The taps that meet the image: where each lies in the window, and in a strip's weights.
  struct Taps {
    int64_t sources[kMaxTapsInPlace];
    int64_t weights[kMaxTapsInPlace];
    int count = 0;
  };

  /// Makes channels [first, end) of a tile. Its image's results start at row `top`.
  PYNEEDLE_INLINE void slide(const TileAxis& down, const TileAxis& across, int64_t top,
                             int64_t first, int64_t end) const {
    const int64_t width = across.patch.extent;
    Taps taps;
#pragma nounroll
    for (int64_t row = 0; row < down.patch.positions; ++row) {
      const int64_t y = down.patch.origin + (row * down.patch.step);
      const int64_t line = (top + down.result(row)) * across.results;
      bool was_inside = false;
#pragma nounroll
      for (int64_t column = 0; column < across.patch.positions; ++column) {
        const int64_t x = across.patch.origin + (column * across.patch.step);
        const bool is_inside = x >= 0 && x + reach(across.patch, 1) <= width;
        if (!is_inside || !was_inside) list_taps(down, across, y, x, taps);
        was_inside = is_inside;
        const Stored* window = image + (((y * width) + x) * channels);
        const int64_t place = (line + across.result(column)) * channels;
        int64_t channel = first;
        const Real* strip = weights;
#pragma nounroll
        for (; channel + (3 * Lanes) <= end; channel += 3 * Lanes, strip += 3 * strip_step) {
          multiply<3>(taps, window, strip, place, channel);
        }
#pragma nounroll
        for (; channel + Lanes <= end; channel += Lanes, strip += strip_step) {
          multiply<1>(taps, window, strip, place, channel);
        }
        // The last strip ends with the pixel, and makes a few channels a second time.
        if (channel < end) multiply<1>(taps, window, strip, place, end - Lanes);
      }
    }
  }

 private:
  PYNEEDLE_INLINE void list_taps(const TileAxis& down, const TileAxis& across, int64_t y, int64_t x,
                                 Taps& taps) const {
    const auto has = [](const PatchAxis& axis, int64_t at) { return at >= 0 && at < axis.extent; };
    taps.count = 0;
#pragma nounroll
    for (int64_t i = 0; i < down.patch.taps; ++i) {
#pragma nounroll
      for (int64_t j = 0; j < across.patch.taps; ++j) {
        const int64_t below = i * down.patch.tap_step;
        const int64_t beside = j * across.patch.tap_step;
        if (!has(down.patch, y + below) || !has(across.patch, x + beside)) continue;
        taps.sources[taps.count] = ((below * across.patch.extent) + beside) * channels;
        taps.weights[taps.count++] = ((i * across.patch.taps) + j) * Lanes;
      }
    }
  }

  template <int Strips>
  PYNEEDLE_INLINE void multiply(const Taps& taps, const Stored* window, const Real* strip,
                                int64_t place, int64_t channel) const {
    V sums[Strips] = {};
#pragma nounroll
    for (int tap = 0; tap < taps.count; ++tap) {
      const Stored* values = window + channel + taps.sources[tap];
      const Real* factors = strip + taps.weights[tap];
#pragma unroll
      for (int i = 0; i < Strips; ++i) {
        sums[i] += simd::load<Real, Lanes>(values + (i * Lanes)) *
                   simd::load<Real, Lanes>(factors + (i * strip_step));
      }
    }
#pragma unroll
    for (int i = 0; i < Strips; ++i, channel += Lanes) {
      V sum = sums[i];
      if (output.bias != nullptr) sum += simd::load<Real, Lanes>(output.bias + channel);
      if (output.addend != nullptr)
        sum += simd::load<Real, Lanes>(output.addend + (place + channel));
      simd::store(output.data + (place + channel), output.relu ? simd::relu(sum) : sum);
    }
  }
};

}  // namespace pyneedle::channelwise::cpu
