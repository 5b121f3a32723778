#pragma once

// The columns of a row that one work-item holds as a vector. Row and column kernels load and store
// only through these, so their arithmetic serves both schedules. Absent lanes load as any value.
// A pointer may be to T, to 16-bit floats, or mixed.

#include "kernels/common/mixed.hpp"
#include "kernels/common/simd.hpp"
#include "launch/submission.hpp"

namespace pyneedle {

/// The first `lanes` of `value`, and `fill` in the rest.
template <typename T>
PYNEEDLE_INLINE simd::Vec<T> padded(simd::Vec<T> value, int64_t lanes, T fill) {
  if (lanes == simd::kLanes<T>) return value;
  return simd::lane_numbers<T>() < simd::from_count<T>(lanes) ? value : simd::Vec<T>(fill);
}

/// Reads `count` values, fewer than N, as a half, a quarter and so on. Unlike a loop over the
/// lanes, that keeps the vector in registers. The other lanes are zero.
template <typename T, int N>
PYNEEDLE_INLINE simd::Vec<T, N> load_first(const T* from, int64_t count) {
  constexpr int kHalf = N / 2;
  simd::Vec<T, N> value = 0;
  if constexpr (N == 2) {
    if (count != 0) value.x = *from;
  } else {
    value.lo = load_first<T, kHalf>(from + (count & kHalf), count & (kHalf - 1));
    if ((count & kHalf) != 0) {
      value.hi = value.lo;
      value.lo = simd::load<T, kHalf>(from);
    }
  }
  return value;
}

template <typename T, int N>
PYNEEDLE_INLINE void store_first(T* to, simd::Vec<T, N> value, int64_t count) {
  constexpr int kHalf = N / 2;
  if constexpr (N == 2) {
    if (count != 0) *to = value.x;
  } else {
    simd::Vec<T, kHalf> rest = value.lo;
    if ((count & kHalf) != 0) {
      simd::store(to, rest);
      rest = value.hi;
    }
    store_first<T, kHalf>(to + (count & kHalf), rest, count & (kHalf - 1));
  }
}

/// CPU schedule: a cache line of neighbouring columns, of which `count` exist.
template <typename T>
struct TaskLanes {
  static constexpr int kCount = simd::kLanes<T>;
  using V = simd::Vec<T>;

  int64_t first;
  int64_t count;

  template <typename Stored>
  [[nodiscard]] PYNEEDLE_INLINE simd::Vec<Widened<Stored>, kCount> load(const Stored* row) const {
    if constexpr (Narrow<Stored>) {
      return simd::decode<Stored, kCount>(load(reinterpret_cast<const std::uint16_t*>(row)));
    } else {
      if (count >= kCount) return simd::load<Stored, kCount>(row + first);
      return load_first<Stored, kCount>(row + first, count);
    }
  }

  template <typename Stored>
  PYNEEDLE_INLINE void store(Stored* row, simd::Vec<Widened<Stored>, kCount> value) const {
    if constexpr (Narrow<Stored>) {
      store(reinterpret_cast<std::uint16_t*>(row), simd::encode<Stored, kCount>(value));
    } else {
      if (count >= kCount) return simd::store(row + first, value);
      store_first<Stored, kCount>(row + first, value, count);
    }
  }

  template <typename Byte>
  [[nodiscard]] PYNEEDLE_INLINE V load(MixedPointer<Byte> row) const {
    return row.visit([&](const auto* stored) PYNEEDLE_INLINE_LAMBDA { return load(stored); });
  }

  template <typename Byte>
  PYNEEDLE_INLINE void store(MixedPointer<Byte> row, V value) const {
    row.visit([&](auto* stored) PYNEEDLE_INLINE_LAMBDA { store(stored, value); });
  }
};

/// Calls `visit(lanes)` for each vector of [first, end). Only the last is partial.
template <typename T, typename Visit>
PYNEEDLE_INLINE void for_each_vector(int64_t first, int64_t end, const Visit& visit) {
  constexpr int64_t kLanes = simd::kLanes<T>;
#pragma nounroll
  for (; first + kLanes <= end; first += kLanes) visit(TaskLanes<T>{first, kLanes});
  if (first < end) visit(TaskLanes<T>{first, (end - first) & (kLanes - 1)});
}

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
  template <typename Stored>
  [[nodiscard]] PYNEEDLE_INLINE V load(const Stored* row) const {
    const auto address = [&](int lane) { return row + left_ + (has(lane) ? offset(lane) : 0); };
    if constexpr (Aligned) {
      return simd::load_aligned<T, kCount>(address(0));
    } else {
      V value = 0;
#pragma unroll
      for (int lane = 0; lane < kCount; ++lane) value[lane] = *address(lane);
      return value;
    }
  }

  template <typename Stored>
  PYNEEDLE_INLINE void store(Stored* row, V value) const {
    if constexpr (Aligned) {
      if (has(0)) simd::store_aligned<T, kCount>(row + left_ + first_, value);
    } else {
#pragma unroll
      for (int lane = 0; lane < kCount; ++lane) {
        if (has(lane)) row[left_ + offset(lane)] = Stored(value[lane]);
      }
    }
  }

  template <typename Byte>
  [[nodiscard]] PYNEEDLE_INLINE V load(MixedPointer<Byte> row) const {
    return row.visit([&](const auto* stored) PYNEEDLE_INLINE_LAMBDA { return load(stored); });
  }

  template <typename Byte>
  PYNEEDLE_INLINE void store(MixedPointer<Byte> row, V value) const {
    row.visit([&](auto* stored) PYNEEDLE_INLINE_LAMBDA { store(stored, value); });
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

/// What a row kernel may ask of a single row, under either schedule. A TaskBundle answers the same
/// calls for many rows at once, so there a *row value* is an array, and here it is a T.
template <typename T>
class SingleRow {
 public:
  PYNEEDLE_INLINE SingleRow(int64_t index, int64_t columns, bool leads)
      : index_(index), start_(index * columns), leads_(leads) {}

  [[nodiscard]] PYNEEDLE_INLINE int64_t index() const { return index_; }
  /// The offset of the row's first element.
  [[nodiscard]] PYNEEDLE_INLINE int64_t start() const { return start_; }

  /// A row value, for each of `lanes`.
  template <typename Lanes>
  static PYNEEDLE_INLINE typename Lanes::V at(const Lanes& /*lanes*/, T value) {
    return value;
  }

  /// A row value, for the row that `as_leader` names.
  static PYNEEDLE_INLINE T at_index(int64_t /*index*/, T value) { return value; }

  /// Loads from an array that has one value for each column.
  template <typename Lanes>
  static PYNEEDLE_INLINE typename Lanes::V by_column(const Lanes& lanes, const T* values) {
    return lanes.load(values);
  }

  /// Arithmetic on row values.
  template <typename Function, typename... Values>
  static PYNEEDLE_INLINE T map(const Function& function, Values... values) {
    return function(values...);
  }

  /// The row value `of_row(index)`.
  template <typename Function>
  [[nodiscard]] PYNEEDLE_INLINE T compute(const Function& of_row) const {
    return of_row(index_);
  }

  [[nodiscard]] PYNEEDLE_INLINE T load(const T* by_row) const { return by_row[index_]; }
  PYNEEDLE_INLINE void store(T* by_row, T value) const {
    if (leads_) by_row[index_] = value;
  }

  /// Calls `visit(index, start)` on only one of the work-items that share the row, its leader.
  template <typename Visit>
  PYNEEDLE_INLINE void as_leader(const Visit& visit) const {
    if (leads_) visit(index_, start_);
  }

 private:
  int64_t index_;
  int64_t start_;
  bool leads_;
};

template <typename Value>
struct SumPair {
  Value first;
  Value second;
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
