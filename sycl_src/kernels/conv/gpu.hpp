#pragma once

// The GPU schedule's readers of Patches. A run is always neighbouring columns: channels of a tap.
// Coordinates along one axis are 32-bit, and wrap where they are negative; offsets are 64-bit.

#include "kernels/conv/patches.hpp"
#include "kernels/conv/record.hpp"
#include "kernels/gemm/gpu_slice.hpp"

namespace pyneedle {

using Coordinate = std::uint32_t;

/// A number in three digits, which counts on without dividing: a row of Patches (image, y, x) or a
/// column (y, x, channel).
struct Odometer {
  struct Radices {
    Coordinate middle;
    Coordinate low;

    PYNEEDLE_INLINE Radices(int64_t middle_extent, int64_t low_extent)
        : middle(static_cast<Coordinate>(larger(middle_extent, 1))),
          low(static_cast<Coordinate>(larger(low_extent, 1))) {}
  };

  Coordinate high = 0;
  Coordinate middle = 0;
  Coordinate low = 0;

  Odometer() = default;
  PYNEEDLE_INLINE Odometer(int64_t number, Radices radices) {
    const auto rest = static_cast<std::uint64_t>(number) / radices.low;
    high = static_cast<Coordinate>(rest / radices.middle);
    middle = static_cast<Coordinate>(rest) - (high * radices.middle);
    low = static_cast<Coordinate>(number) - (static_cast<Coordinate>(rest) * radices.low);
  }

  PYNEEDLE_INLINE void advance(const Odometer& step, Radices radices) {
    low += step.low;
    middle += step.middle;
    high += step.high;
    if (low >= radices.low) {
      low -= radices.low;
      ++middle;
    }
    if (middle >= radices.middle) {
      middle -= radices.middle;
      ++high;
    }
  }
};

/// The step of a column from one slice to the next. Only a general tile meets taps that are
/// shorter than a slice, so the others' step is a constant, and takes no registers.
template <typename S>
PYNEEDLE_INLINE Odometer slice_step(Odometer::Radices radices) {
  if constexpr (S::kGeneral) return {S::kDepth, radices};
  static_assert(S::kGeneral || S::kDepth <= kMinTapLength);
  Odometer step;
  step.low = S::kDepth;
  return step;
}

/// Reads runs of Patches. Only a general tile has the code for runs that cross taps.
template <typename S>
class PatchRuns {
  using T = typename S::Value;

 public:
  /// Where a row's first tap lies.
  struct Corner {
    Coordinate image;
    Coordinate y;
    Coordinate x;
  };

  PYNEEDLE_INLINE explicit PatchRuns(const Patches<T>& patches) : p_(patches) {}

  [[nodiscard]] PYNEEDLE_INLINE Odometer::Radices row_radices() const {
    return {p_.height.positions, p_.width.positions};
  }
  [[nodiscard]] PYNEEDLE_INLINE Odometer::Radices column_radices() const {
    return {p_.width.taps, p_.channels};
  }

  [[nodiscard]] PYNEEDLE_INLINE Corner corner(const Odometer& row) const {
    return {row.high, narrow(p_.height.origin) + (row.middle * narrow(p_.height.step)),
            narrow(p_.width.origin) + (row.low * narrow(p_.width.step))};
  }

  /// The run at `column`, of which `count` values exist.
  [[nodiscard]] PYNEEDLE_INLINE gemm::gpu::Run<T> read(const Corner& corner, Odometer column,
                                                       int count) const {
    constexpr int kRun = gemm::gpu::kRun;
    gemm::gpu::Run<T> run = 0;
    if (!S::kGeneral || gemm::gpu::holds_aligned_runs(p_.data, p_.channels)) {
      const Place place = locate(corner, column);
      if (place.inside && count > 0) run = gemm::gpu::load_run(place.value);
      return run;
    }
    const Odometer one(1, column_radices());
#pragma unroll
    for (int i = 0; i < kRun; ++i, column.advance(one, column_radices())) {
      const Place place = locate(corner, column);
      if (place.inside && i < count) run[i] = *in_device_memory(place.value);
    }
    return run;
  }

 private:
  struct Place {
    const T* value;
    bool inside;
  };

  static PYNEEDLE_INLINE Coordinate narrow(int64_t value) { return static_cast<Coordinate>(value); }

  [[nodiscard]] PYNEEDLE_INLINE Place locate(const Corner& corner, const Odometer& column) const {
    const Coordinate height = narrow(p_.height.extent);
    const Coordinate width = narrow(p_.width.extent);
    const Coordinate y = corner.y + (column.high * narrow(p_.height.tap_step));
    const Coordinate x = corner.x + (column.middle * narrow(p_.width.tap_step));
    const std::uint64_t pixel = (((std::uint64_t{corner.image} * height) + y) * width) + x;
    return {p_.data + ((pixel * narrow(p_.pixel_stride)) + column.low), y < height && x < width};
  }

  Patches<T> p_;
};

/// Patches as A: the depth goes over their columns.
template <typename S>
class PatchReader {
  using T = typename S::Value;
  using Share = typename S::Share;

 public:
  PYNEEDLE_INLINE PatchReader(const Patches<T>& patches, const gemm::gpu::SliceOrigin& origin,
                              int member)
      : share(member, true),
        patches_(patches),
        column_(origin.depth + share.depth, patches_.column_radices()),
        step_(slice_step<S>(patches_.column_radices())) {
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) {
      // Rows past the last are never stored, so any row that exists will do for them.
      const int side = share.side + (i * Share::kSideGap);
      const int64_t row = side < origin.room ? origin.side + side : 0;
      corners_[i] = patches_.corner(Odometer(row, patches_.row_radices()));
    }
  }

  PYNEEDLE_INLINE void fetch(gemm::gpu::Run<T> (&runs)[S::kRuns], int depth) {
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) {
      runs[i] = patches_.read(corners_[i], column_, depth - share.depth);
    }
    column_.advance(step_, patches_.column_radices());
  }

  Share share;

 private:
  PatchRuns<S> patches_;
  Odometer column_;
  Odometer step_;
  typename PatchRuns<S>::Corner corners_[S::kRuns];
};

/// Their transpose as A: the depth goes over their rows.
template <typename S>
class TransposedPatchReader {
  using T = typename S::Value;
  using Share = typename S::Share;

 public:
  PYNEEDLE_INLINE TransposedPatchReader(const Patches<T>& patches,
                                        const gemm::gpu::SliceOrigin& origin, int member)
      : share(member, false),
        patches_(patches),
        column_(origin.side + share.side, patches_.column_radices()),
        row_(origin.depth + share.depth, patches_.row_radices()),
        step_(Share::kDepthGap, patches_.row_radices()),
        room_(origin.room - share.side) {}

  PYNEEDLE_INLINE void fetch(gemm::gpu::Run<T> (&runs)[S::kRuns], int depth) {
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) {
      const bool exists = share.depth + (i * Share::kDepthGap) < depth;
      runs[i] = patches_.read(patches_.corner(row_), column_, exists ? room_ : 0);
      row_.advance(step_, patches_.row_radices());
    }
  }

  Share share;

 private:
  PatchRuns<S> patches_;
  Odometer column_;
  Odometer row_;
  Odometer step_;
  int room_;
};

}  // namespace pyneedle
