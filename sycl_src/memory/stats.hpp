#pragma once

#include <cstddef>

namespace pyneedle {

/// A pool's counters at one moment. Always: requested <= live <= reserved.
struct MemoryStats {
  std::size_t requested_bytes = 0;
  std::size_t live_bytes = 0;
  std::size_t reserved_bytes = 0;
  std::size_t peak_live_bytes = 0;
  std::size_t peak_reserved_bytes = 0;
  std::size_t live_blocks = 0;
  std::size_t largest_free_block = 0;
  std::size_t driver_allocs = 0;
  std::size_t driver_frees = 0;
  std::size_t limit_bytes = 0;

  [[nodiscard]] std::size_t cached_bytes() const { return reserved_bytes - live_bytes; }
};

}  // namespace pyneedle
