#pragma once

// Copies too large for a CPU's cache. An ordinary store first reads its line from memory, and a
// non-temporal one does not, which saves a third of the traffic.

#include "kernels/common/prefetch.hpp"
#include "kernels/common/simd.hpp"

namespace pyneedle {

/// With its source, a result this large fills the last cache of most processors.
inline constexpr int64_t kStreamedBytes = int64_t{16} << 20;

/// For a CPU schedule. A task must call `end_streaming` after its last run.
PYNEEDLE_INLINE void stream_words(std::int32_t* to, const std::int32_t* from, int64_t count) {
  constexpr int kLine = simd::kLanes<std::int32_t>;
  constexpr int64_t kAheadBytes = 2048;
  int64_t i = 0;
#pragma nounroll
  for (; i < count && reinterpret_cast<std::uintptr_t>(to + i) % kCacheLineBytes != 0; ++i) {
    to[i] = from[i];
  }
#pragma nounroll
  for (; i + kLine <= count; i += kLine) {
    prefetch<Cache::l2>(from + i, kAheadBytes);
    __builtin_nontemporal_store(simd::load(from + i),
                                reinterpret_cast<simd::Vec<std::int32_t>*>(to + i));
  }
#pragma nounroll
  for (; i < count; ++i) to[i] = from[i];
}

/// Non-temporal stores are not ordered with those that tell other cores that the task is done.
PYNEEDLE_INLINE void end_streaming() {
  sycl::atomic_fence(sycl::memory_order::seq_cst, sycl::memory_scope::device);
}

}  // namespace pyneedle
