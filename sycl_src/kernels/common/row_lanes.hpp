#pragma once

// The columns of a row that one work-item holds as a vector. Row and column kernels load and store
// only through these, so their arithmetic serves both schedules. Absent lanes load as zero.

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

/// GPU schedule: one member's share of the `members * kCount` columns from `left`. Aligned, it is a
/// chunk. Otherwise its lanes lie `members` apart, so that scalar accesses coalesce too.
template <typename T, bool Aligned>
class TeamLanes {
 public:
  static constexpr int kCount = simd::kChunk<T>;
  using V = simd::Vec<T, kCount>;

  PYNEEDLE_INLINE TeamLanes(int64_t left, int member, int members, int64_t columns)
      : first_(left + (Aligned ? member * kCount : member)),
        step_(members),
        remaining_(static_cast<int>(larger(smaller(columns - first_, kTeamSize * kCount), 0))) {}

  [[nodiscard]] PYNEEDLE_INLINE bool has(int lane) const {
    return (Aligned ? 0 : lane * step_) < remaining_;
  }

  [[nodiscard]] PYNEEDLE_INLINE V load(const T* row) const {
    V value = 0;
    if constexpr (Aligned) {
      if (has(0)) value = simd::load_aligned(row + first_);
    } else {
#pragma unroll
      for (int lane = 0; lane < kCount; ++lane) {
        if (has(lane)) value[lane] = row[first_ + (lane * step_)];
      }
    }
    return value;
  }

  PYNEEDLE_INLINE void store(T* row, V value) const {
    if constexpr (Aligned) {
      if (has(0)) simd::store_aligned(row + first_, value);
    } else {
#pragma unroll
      for (int lane = 0; lane < kCount; ++lane) {
        if (has(lane)) row[first_ + (lane * step_)] = value[lane];
      }
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE V padded(V value, T fill) const {
#pragma unroll
    for (int lane = 0; lane < kCount; ++lane) value[lane] = has(lane) ? value[lane] : fill;
    return value;
  }

 private:
  int64_t first_;
  int step_;
  int remaining_;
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
