#pragma once

#include "launch/team.hpp"

namespace pyneedle {

template <typename T>
struct Scanned {
  T before;  ///< of the members before this one
  T total;
};

/// Combines the members' values in their order. Every member must call it, and `local` holds one T
/// for each. It ends with a barrier.
template <typename T, int Size, typename Combine>
PYNEEDLE_INLINE Scanned<T> team_scan(const Team<Size>& team, T* local, T value, T identity,
                                     const Combine& combine) {
  // Two levels of short serial runs need three barriers, where a tree would need one a level.
  constexpr int kRun = 16;
  static_assert(Size % kRun == 0);
  const int member = team.member();
  local[member] = value;
  team.barrier();
  if (member < Size / kRun) {
    T running = identity;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      running = combine(running, local[(member * kRun) + i]);
      local[(member * kRun) + i] = running;
    }
  }
  team.barrier();
  Scanned<T> result{identity, identity};
#pragma unroll
  for (int run = 0; run < Size / kRun; ++run) {
    if (run == member / kRun) result.before = result.total;
    result.total = combine(result.total, local[(run * kRun) + kRun - 1]);
  }
  if (member % kRun > 0) result.before = combine(result.before, local[member - 1]);
  team.barrier();
  return result;
}

}  // namespace pyneedle
