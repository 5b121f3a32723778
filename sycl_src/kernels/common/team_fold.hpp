#pragma once

// Trees over the members of a team, for the GPU schedules of reductions, rows and columns.

#include <bit>

#include "launch/submission.hpp"

namespace pyneedle {

/// About two teams for each compute unit of a large GPU. It is not read from the device, so that
/// every device sums in the same order.
inline constexpr int64_t kBusyTeams = 256;

/// The least power of two that is at least `wanted`, but at most `most`.
inline int members_for(int64_t wanted, int most = kTeamSize) {
  return static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::clamp<int64_t>(wanted, 1, most))));
}

/// `value / divisor`, for a divisor that is a power of two.
PYNEEDLE_INLINE int shift_down(int value, int divisor) { return value >> sycl::ctz(divisor); }

/// The elements of local memory that folding a Value takes.
template <typename T, typename Value = T>
inline constexpr int64_t kFoldElements = kTeamSize * ceil_div(sizeof(Value), sizeof(T));

/// Combines the values of each set of `count` members that lie `stride` apart, and gives each of
/// them the result. Both are powers of two. Every member must call it.
template <typename Value, typename Combine>
PYNEEDLE_INLINE Value team_fold(const Team<kTeamSize>& team, void* local, Value value, int count,
                                int stride, const Combine& combine) {
  auto* slots = static_cast<Value*>(local);
  const int member = team.member();
  const int place = member & ((count * stride) - 1);
  slots[member] = value;
  team.barrier();
  // Four ways at a time. Every level has its barrier, needed or not: PoCL 7 can crash on a loop
  // that skips some.
  static_assert(kTeamSize == 4 * 4 * 4 * 4);
  int span = count * stride;
#pragma unroll
  for (int level = 0; level < 4; ++level) {
    const bool four_ways = span >= 4 * stride;
    span >>= four_ways ? 2 : 1;
    if (span >= stride && place < span) {
      value = combine(value, slots[member + span]);
      if (four_ways) {
        value = combine(value, combine(slots[member + (2 * span)], slots[member + (3 * span)]));
      }
      slots[member] = value;
    }
    team.barrier();
  }
  // Volatile, or PoCL 7 loads it again at its use, when the next fold has taken the slot. Only
  // scalars are kept over another fold.
  using Result = std::conditional_t<std::is_arithmetic_v<Value>, volatile Value, Value>;
  value = static_cast<Result*>(slots)[member & ~((count - 1) * stride)];
  team.barrier();
  return value;
}

}  // namespace pyneedle
