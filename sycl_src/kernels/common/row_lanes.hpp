#pragma once

// The columns of a row that one work-item holds as a vector. Row and column kernels load and store
// only through these, so their arithmetic serves both schedules. Absent lanes load as any value.

#include "kernels/common/simd.hpp"
#include "launch/submission.hpp"

namespace pyneedle {

/// The first `lanes` of `value`, and `fill` in the rest.
template <typename T>
PYNEEDLE_INLINE simd::Vec<T> padded(simd::Vec<T> value, int64_t lanes, T fill) {
  if (lanes == simd::kLanes<T>) return value;
  return simd::lane_numbers<T>() < simd::from_count<T>(lanes) ? value : simd::Vec<T>(fill);
}

/// CPU schedule: a cache line of neighbouring columns, of which `count` exist.
template <typename T>
struct TaskLanes {
  using V = simd::Vec<T>;

  int64_t first;
  int64_t count;

  [[nodiscard]] PYNEEDLE_INLINE V load(const T* row) const {
    return simd::load(row + first, count);
  }
  PYNEEDLE_INLINE void store(T* row, V value) const { simd::store(row + first, value, count); }
};

/// GPU schedule: one member's share of the `members * kCount` columns from `left + skip`, where
/// `left` is a column that exists. Aligned, it is a chunk. Otherwise its lanes lie `members` apart,
/// so that scalar accesses coalesce too.
template <typename T, bool Aligned>
class TeamLanes {
 public:
  static constexpr int kCount = simd::kChunk<T>;
  static constexpr bool kAligned = Aligned;
  using V = simd::Vec<T, kCount>;

  PYNEEDLE_INLINE TeamLanes(int64_t left, int skip, int member, int members, int64_t columns)
      : left_(left),
        first_(skip + (Aligned ? member * kCount : member)),
        step_(Aligned ? 0 : members),
        end_(static_cast<unsigned>(smaller(columns - left, 1 << 30))) {}

  [[nodiscard]] PYNEEDLE_INLINE bool has(int lane) const { return offset(lane) < end_; }

  /// An absent lane reads column `left`: loads without a branch overlap.
  [[nodiscard]] PYNEEDLE_INLINE V load(const T* row) const {
    const auto address = [&](int lane) { return row + left_ + (has(lane) ? offset(lane) : 0); };
    if constexpr (Aligned) {
      return simd::load_aligned(address(0));
    } else {
      V value = 0;
#pragma unroll
      for (int lane = 0; lane < kCount; ++lane) value[lane] = *address(lane);
      return value;
    }
  }

  PYNEEDLE_INLINE void store(T* row, V value) const {
    if constexpr (Aligned) {
      if (has(0)) simd::store_aligned(row + left_ + first_, value);
    } else {
#pragma unroll
      for (int lane = 0; lane < kCount; ++lane) {
        if (has(lane)) row[left_ + offset(lane)] = value[lane];
      }
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE V padded(V value, T fill) const {
#pragma unroll
    for (int lane = 0; lane < kCount; ++lane) value[lane] = has(lane) ? value[lane] : fill;
    return value;
  }

 private:
  [[nodiscard]] PYNEEDLE_INLINE unsigned offset(int lane) const { return first_ + (lane * step_); }

  int64_t left_;
  unsigned first_;
  unsigned step_;
  unsigned end_;
};

/// Calls `body.template operator()<Lanes>()` with the TeamLanes that suit every operand's rows.
/// float64 is not worth a second kernel.
template <typename T, typename Body>
void dispatch_team_lanes(const Submission& submission, int64_t columns, const Body& body) {
  if constexpr (std::is_same_v<T, float>) {
    const auto is_aligned = [](const Operand& operand) {
      return !operand.array || simd::is_aligned(operand.array.data());
    };
    if (columns % simd::kChunk<T> == 0 &&
        std::ranges::all_of(submission.record().operands, is_aligned)) {
      return body.template operator()<TeamLanes<T, true>>();
    }
  }
  body.template operator()<TeamLanes<T, false>>();
}

}  // namespace pyneedle
