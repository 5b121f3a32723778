#pragma once

// Both schedules sort keys: unsigned integers, as wide as the elements, that rise in the wanted
// order. So one kernel for each width serves every dtype and both directions.

#include "launch/submission.hpp"

namespace pyneedle::sorting {

template <typename Key>
struct alignas(2 * sizeof(Key)) Entry {
  Key key;
  Key position;
};

/// The operands: `lines` of `length` elements, of each of which `count` positions are wanted.
template <typename Key>
struct Lines {
  int64_t* out;
  const Key* x;
  int64_t lines;
  int64_t length;
  int64_t count;
  bool is_float;
  /// All ones for a descending sort.
  Key inversion;

  explicit Lines(const Submission& submission)
      : out(submission.data<int64_t>(0)),
        x(submission.data<Key>(1)),
        lines(submission.array(1).extent(0)),
        length(submission.array(1).extent(1)),
        count(submission.array(0).extent(1)),
        is_float(is_floating(submission.array(1).dtype())),
        inversion(submission.params<bool>() ? ~Key{0} : Key{0}) {}

  /// Both zeros get one key, and so does every NaN. V is a Key, or a vector of them.
  template <typename V>
  [[nodiscard]] PYNEEDLE_INLINE V key_of(V bits) const {
    constexpr Key kSign = Key{1} << ((8 * sizeof(Key)) - 1);
    constexpr auto kInfinity = static_cast<Key>(sizeof(Key) == 4 ? 0xFFULL << 23 : 0x7FFULL << 52);
    if (!is_float) return bits ^ kSign ^ inversion;
    const V magnitude = bits & ~kSign;
    const V number = bits == magnitude ? kSign + magnitude : kSign - magnitude;
    return (magnitude > kInfinity ? V(~Key{0}) : number) ^ inversion;
  }
};

}  // namespace pyneedle::sorting
