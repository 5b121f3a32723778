#pragma once

#include "base/compiler.hpp"

#define PYNEEDLE_INLINE_LAMBDA __attribute__((always_inline))

/// For a long loop of a GPU schedule, which would only cost a CPU's driver time to compile.
#ifdef __NVPTX__
#define PYNEEDLE_UNROLL_ON_GPU _Pragma("unroll")
#else
#define PYNEEDLE_UNROLL_ON_GPU _Pragma("nounroll")
#endif

namespace pyneedle {

/// Says that `pointer` is not to local memory, so that a GPU need not test it at each access.
template <typename T>
PYNEEDLE_INLINE auto* in_device_memory(T* pointer) {
#if defined(__NVPTX__) && defined(SYCL_IMPLEMENTATION_ONEAPI)
  return (__attribute__((opencl_global)) T*)pointer;
#else
  return pointer;
#endif
}

}  // namespace pyneedle
