#pragma once

// Prefetching, for CPU schedules. SYCL's own is a library call on Intel's driver, and DPC++ cannot
// translate LLVM's intrinsic. So that is called by a stand-in name, which cmake/llvm-spirv.in
// corrects. With any other compiler, these functions do nothing.

#include <cstdint>

#include "base/compiler.hpp"

#if defined(__SYCL_DEVICE_ONLY__) && defined(__SPIR__) && defined(__INTEL_LLVM_COMPILER)
#define PYNEEDLE_PREFETCHES
extern "C" SYCL_EXTERNAL void pyneedle_prefetch(const __attribute__((opencl_global)) char* address,
                                                int writes, int locality,
                                                int is_data) asm("__vm.prefetch.p1");
#endif

namespace pyneedle {

inline constexpr int64_t kCacheLineBytes = 64;

/// The nearest cache that a line is brought to. The values are LLVM's.
enum class Cache : std::uint8_t { l2 = 2, l1 = 3 };

/// Asks for the line `bytes` past `address`, which need not exist.
template <Cache Level>
PYNEEDLE_INLINE void prefetch([[maybe_unused]] const void* address,
                              [[maybe_unused]] int64_t bytes = 0) {
#ifdef PYNEEDLE_PREFETCHES
  using Global = const __attribute__((opencl_global)) char*;
  pyneedle_prefetch(reinterpret_cast<Global>(reinterpret_cast<std::uintptr_t>(address)) + bytes, 0,
                    static_cast<int>(Level), 1);
#endif
}

/// Brings `bytes` to L2. If they start within a line, that is left to the call for those before.
PYNEEDLE_INLINE void prefetch_run(const void* address, int64_t bytes) {
#pragma nounroll
  for (int64_t i = 0; i < bytes; i += kCacheLineBytes) {
    prefetch<Cache::l2>(address, i + kCacheLineBytes - 1);
  }
}

/// The same for a few elements, with no loop.
template <int Count, typename T>
PYNEEDLE_INLINE void prefetch_elements(const T* first) {
#pragma unroll
  for (int64_t i = 0; i < Count * int64_t{sizeof(T)}; i += kCacheLineBytes) {
    prefetch<Cache::l2>(first, i + kCacheLineBytes - 1);
  }
}

}  // namespace pyneedle
