#pragma once

// Which runs of conv's operands a member takes under the GPU schedule, slice after slice. A run of
// Patches is always neighbouring columns: channels of a tap. Coordinates along one axis are 32-bit,
// and wrap where they are negative; offsets are 64-bit.

#include "kernels/conv/phases.hpp"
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

/// The step of a column from one slice to the next. Where no tap can be shorter than a slice, it is
/// a constant, and takes no registers.
template <typename S>
PYNEEDLE_INLINE Odometer slice_step(Odometer::Radices radices) {
  if constexpr (S::kGeneral || S::kDepth > kMinTapLength) return {S::kDepth, radices};
  Odometer step;
  step.low = S::kDepth;
  return step;
}

/// Finds the values of Patches in their images.
class PatchFinder {
 public:
  /// Where a row's first tap lies.
  struct Corner {
    Coordinate image;
    Coordinate y;
    Coordinate x;
  };

  struct Place {
    int64_t offset;
    bool inside;
  };

  PYNEEDLE_INLINE explicit PatchFinder(const PatchGrid& grid) : p_(grid) {}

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

  [[nodiscard]] PYNEEDLE_INLINE Place find(const Corner& corner, const Odometer& column) const {
    const Coordinate height = narrow(p_.height.extent);
    const Coordinate width = narrow(p_.width.extent);
    const Coordinate y = corner.y + (column.high * narrow(p_.height.tap_step));
    const Coordinate x = corner.x + (column.middle * narrow(p_.width.tap_step));
    const std::uint64_t pixel = (((std::uint64_t{corner.image} * height) + y) * width) + x;
    return {static_cast<int64_t>((pixel * narrow(p_.pixel_stride)) + column.low),
            y < height && x < width};
  }

 private:
  static PYNEEDLE_INLINE Coordinate narrow(int64_t value) { return static_cast<Coordinate>(value); }

  PatchGrid p_;
};

/// Patches as A: the depth goes over their columns.
template <typename S>
class PatchWalk {
 public:
  using Slice = S;
  using Share = typename S::Share;

  PYNEEDLE_INLINE PatchWalk(const PatchGrid& grid, const gemm::gpu::SliceOrigin& origin, int member)
      : share(member, true),
        finder(grid),
        column_(origin.depth + share.depth, finder.column_radices()),
        step_(slice_step<S>(finder.column_radices())) {
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) {
      // Rows past the last are never stored, so any row that exists will do for them.
      const int side = share.side + (i * Share::kSideGap);
      const int64_t row = side < origin.room ? origin.side + side : 0;
      corners_[i] = finder.corner(Odometer(row, finder.row_radices()));
    }
  }

  /// Calls `visit(run, corner, column, count)` for the member's runs of the next slice, of which
  /// `depth` steps exist. Of a run, at most `count` values do.
  template <typename Visit>
  PYNEEDLE_INLINE void next(int depth, const Visit& visit) {
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) visit(i, corners_[i], column_, depth - share.depth);
    column_.advance(step_, finder.column_radices());
  }

  Share share;
  PatchFinder finder;

 private:
  Odometer column_;
  Odometer step_;
  PatchFinder::Corner corners_[S::kRuns];
};

/// Their transpose as A: the depth goes over their rows.
template <typename S>
class TransposedPatchWalk {
 public:
  using Slice = S;
  using Share = typename S::Share;

  PYNEEDLE_INLINE TransposedPatchWalk(const PatchGrid& grid, const gemm::gpu::SliceOrigin& origin,
                                      int member)
      : share(member, false),
        finder(grid),
        column_(origin.side + share.side, finder.column_radices()),
        row_(origin.depth + share.depth, finder.row_radices()),
        step_(Share::kDepthGap, finder.row_radices()),
        room_(origin.room - share.side) {}

  /// As PatchWalk::next.
  template <typename Visit>
  PYNEEDLE_INLINE void next(int depth, const Visit& visit) {
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) {
      const bool exists = share.depth + (i * Share::kDepthGap) < depth;
      visit(i, finder.corner(row_), column_, exists ? room_ : 0);
      row_.advance(step_, finder.row_radices());
    }
  }

  Share share;
  PatchFinder finder;

 private:
  Odometer column_;
  Odometer row_;
  Odometer step_;
  int room_;
};

/// A PhaseWeight as B, in runs of filters.
template <typename S, typename T>
class PhaseWeightWalk {
 public:
  using Share = typename S::Share;

  PYNEEDLE_INLINE PhaseWeightWalk(const PhaseWeight<T>& whole, const gemm::gpu::SliceOrigin& origin,
                                  int member)
      : share(member, true),
        weight(whole),
        radices(whole.taps_across, whole.filters),
        row_(origin.depth + share.depth, radices),
        step_(slice_step<S>(radices)),
        room_(origin.room - share.side) {
    weight.first_tap += (origin.side + share.side) * whole.channel_stride;
  }

  /// Calls `visit(run, row, shift, count)` as PatchWalk::next does. The run starts `shift` elements
  /// past the row's `offset`.
  template <typename Visit>
  PYNEEDLE_INLINE void next(int depth, const Visit& visit) {
#pragma unroll
    for (int i = 0; i < S::kRuns; ++i) {
      const int side = i * Share::kSideGap;
      visit(i, row_, side * weight.channel_stride, side < room_ ? depth - share.depth : 0);
    }
    row_.advance(step_, radices);
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t offset(const Odometer& row) const {
    return weight.tap_offset(row.high, row.middle) + row.low;
  }

  Share share;
  /// From the member's first channel on.
  PhaseWeight<T> weight;
  Odometer::Radices radices;

 private:
  Odometer row_;
  Odometer step_;
  int room_;
};

}  // namespace pyneedle
