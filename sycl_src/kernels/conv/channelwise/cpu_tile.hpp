#pragma once

// A rectangle of result pixels, and the source pixels that it reads. Those are copied to local
// memory for one strip of channels at a time, with their padding, so that the innermost loop meets
// no border, stride or group: only two tables of offsets.

#include "kernels/conv/channelwise/cpu_tiling.hpp"

namespace pyneedle::channelwise::cpu {

/// `positions` of an axis, from `first` on.
PYNEEDLE_INLINE PatchAxis part_of(PatchAxis axis, int64_t first, int64_t positions) {
  axis.origin += first * axis.step;
  axis.positions = smaller(positions, axis.positions - first);
  return axis;
}

/// A whole vector, unless that would reach `end`. The lanes past a strip are never stored.
template <int Lanes, typename Stored>
PYNEEDLE_INLINE simd::Vec<Widened<Stored>, Lanes> load_before(const Stored* from,
                                                              const Stored* end) {
  return simd::load<Widened<Stored>, Lanes>(from, end - from);
}

/// Entries after a table's last, so that its starts can be taken in whole groups.
inline constexpr int kSpareOffsets = 8;

template <typename T, int Lanes>
class Tile {
 public:
  using V = simd::Vec<T, Lanes>;

  PYNEEDLE_INLINE Tile(const Channels& channels, bool shares_sources, const PatchAxis& height,
                       const PatchAxis& width)
      : channels_(channels),
        shares_sources_(shares_sources),
        height_(height),
        width_(width),
        rows_(reach(height, height.positions)),
        columns_(reach(width, width.positions)) {}

  [[nodiscard]] PYNEEDLE_INLINE int64_t pixels() const {
    return height_.positions * width_.positions;
  }
  [[nodiscard]] PYNEEDLE_INLINE int64_t terms() const {
    return height_.taps * width_.taps * channels_.sources;
  }

  /// For each result pixel, where its window starts in the copy.
  PYNEEDLE_INLINE void list_windows(std::int32_t* offsets) const {
    list(offsets, height_.positions, height_.step, width_.positions, width_.step, 1);
  }

  /// For each tap and source channel, where it lies in a window.
  PYNEEDLE_INLINE void list_terms(std::int32_t* offsets) const {
    list(offsets, height_.taps, height_.tap_step, width_.taps, width_.tap_step, channels_.sources);
  }

  /// Copies what `strip` reads of `image`.
  template <typename Factor>
  PYNEEDLE_INLINE void copy(const Dense<Factor>& image, const Strip& strip, T* to) const {
    image.visit([&](const auto* data, const auto* end)
                    PYNEEDLE_INLINE_LAMBDA { copy(data, end, strip, to); });
  }

  template <typename Stored>
  PYNEEDLE_INLINE void copy(const Stored* image, const Stored* end, const Strip& strip,
                            T* to) const {
    const int64_t group = strip.first / channels_.results;
    image += group * channels_.sources;
    if (shares_sources_) return copy_group(image, end, to);
    if (channels_.is_depthwise()) {
      return copy_plane(image, to, [&](const Stored* from) PYNEEDLE_INLINE_LAMBDA {
        return load_before<Lanes>(from, end);
      });
    }
    // Each source channel of a group gets a plane, in which a lane has that of its own group.
    const int64_t groups = ((strip.first + strip.count - 1) / channels_.results) + 1 - group;
    const auto lanes = simd::lane_numbers<std::int32_t, Lanes>() +
                       static_cast<std::int32_t>(strip.first % channels_.results);
    const V owners = simd::convert<T>(lanes / static_cast<std::int32_t>(channels_.results));
#pragma nounroll
    for (int64_t source = 0; source < channels_.sources; ++source, to += plane()) {
      copy_plane(image + source, to, [&](const Stored* from) PYNEEDLE_INLINE_LAMBDA {
        V values = T(*from);
        V later = 1;
#pragma nounroll
        for (int64_t i = 1; i < groups; ++i, later += T(1)) {
          values = owners == later ? V(T(from[i * channels_.sources])) : values;
        }
        return values;
      });
    }
  }

  /// For each of `starts`, adds `factors[i] * copy[start + steps[i]]` over `count` steps. With
  /// windows as the starts it is a conv, and with terms it is the weight's gradient.
  template <int Sums>
  PYNEEDLE_INLINE void accumulate(V (&sums)[Sums], const T* copy, const std::int32_t* starts,
                                  const std::int32_t* steps, int64_t count,
                                  const T* factors) const {
    const T* from[Sums];
#pragma unroll
    for (int i = 0; i < Sums; ++i) from[i] = copy + starts[i];
    const auto run = [&](const auto& read) PYNEEDLE_INLINE_LAMBDA {
#pragma nounroll
      for (const std::int32_t* end = steps + count; steps != end; ++steps, factors += Lanes) {
        const int64_t step = *steps;
        const V factor = simd::load<T, Lanes>(factors);
#pragma unroll
        for (int i = 0; i < Sums; ++i) sums[i] += factor * read(from[i] + step);
      }
    };
    if (shares_sources_) return run([](const T* value) { return V(*value); });
    run([](const T* values) { return simd::load<T, Lanes>(values); });
  }

 private:
  [[nodiscard]] PYNEEDLE_INLINE int64_t plane() const { return rows_ * columns_ * Lanes; }

  PYNEEDLE_INLINE void list(std::int32_t* offsets, int64_t rows, int64_t down, int64_t columns,
                            int64_t across, int64_t sources) const {
    const int64_t pixel_step = shares_sources_ ? channels_.sources : Lanes;
    const int64_t source_step = shares_sources_ ? 1 : plane();
#pragma nounroll
    for (int64_t y = 0; y < rows; ++y) {
#pragma nounroll
      for (int64_t x = 0; x < columns; ++x) {
        const int64_t at = ((y * down * columns_) + (x * across)) * pixel_step;
#pragma nounroll
        for (int64_t i = 0; i < sources; ++i) {
          *offsets++ = static_cast<std::int32_t>(at + (i * source_step));
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kSpareOffsets; ++i) offsets[i] = 0;
  }

  /// Pads each row of the copy, whose pixels take `size` elements, and calls `fill(from, pixels,
  /// to)` for the part that is inside the image. Each write may spill into the place of the next.
  template <typename Stored, typename Fill>
  PYNEEDLE_INLINE void copy_rows(const Stored* image, T* to, int64_t size, const Fill& fill) const {
    const int64_t left = smaller(larger(-width_.origin, 0), columns_);
    const int64_t right = smaller(width_.extent - width_.origin, columns_);
#pragma nounroll
    for (int64_t y = height_.origin; y < height_.origin + rows_; ++y, to += columns_ * size) {
      int64_t done = 0;
      if (y >= 0 && y < height_.extent && left < right) {
        gemm::fill_zeros<Lanes>(to, left * size);
        fill(image + (((y * width_.extent) + width_.origin + left) * channels_.all_sources()),
             right - left, to + (left * size));
        done = right;
      }
      gemm::fill_zeros<Lanes>(to + (done * size), (columns_ - done) * size);
    }
  }

  template <typename Stored>
  PYNEEDLE_INLINE void copy_group(const Stored* image, const Stored* end, T* copy) const {
    const int64_t size = channels_.sources;
    copy_rows(image, copy, size,
              [&](const Stored* from, int64_t pixels, T* to) PYNEEDLE_INLINE_LAMBDA {
                if (channels_.groups == 1)
                  return gemm::copy_line<Lanes>(from, end, pixels * size, to);
#pragma nounroll
                for (int64_t x = 0; x < pixels; ++x, from += channels_.all_sources(), to += size) {
                  gemm::copy_line<Lanes>(from, end, size, to);
                }
              });
  }

  template <typename Stored, typename Read>
  PYNEEDLE_INLINE void copy_plane(const Stored* image, T* copy, const Read& read) const {
    const int64_t stride = channels_.all_sources();
    copy_rows(image, copy, Lanes,
              [&](const Stored* from, int64_t pixels, T* to) PYNEEDLE_INLINE_LAMBDA {
#pragma nounroll
                for (int64_t x = 0; x < pixels; ++x, from += stride)
                  simd::store(to + (x * Lanes), read(from));
              });
  }

  Channels channels_;
  bool shares_sources_;
  PatchAxis height_;
  PatchAxis width_;
  int64_t rows_;
  int64_t columns_;
};

}  // namespace pyneedle::channelwise::cpu
