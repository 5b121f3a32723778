#pragma once

#include <atomic>
#include <cstdint>

namespace pyneedle {

/// For tests: how many more requests the pools grant before they refuse all. Negative: no bound.
inline std::atomic<std::int64_t> allocations_left = -1;

/// Counts one request.
inline bool must_refuse_allocation() {
  std::int64_t left = allocations_left.load(std::memory_order_relaxed);
  while (left > 0) {
    if (allocations_left.compare_exchange_weak(left, left - 1)) return false;
  }
  return left == 0;
}

}  // namespace pyneedle
