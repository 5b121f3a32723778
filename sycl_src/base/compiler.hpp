#pragma once

#include <sycl/sycl.hpp>

// What the code asks of a compiler beyond SYCL 2020, but for the vector types in simd.hpp.

#define PYNEEDLE_INLINE __attribute__((always_inline)) inline
#define PYNEEDLE_INLINE_LAMBDA __attribute__((always_inline))

/// For a long loop of a GPU schedule, which would only cost a CPU's driver time to compile.
#ifdef __NVPTX__
#define PYNEEDLE_UNROLL_ON_GPU _Pragma("unroll")
#else
#define PYNEEDLE_UNROLL_ON_GPU _Pragma("nounroll")
#endif

#if defined(__NVPTX__) && defined(SYCL_IMPLEMENTATION_ONEAPI)
/// Limits a kernel's registers, so that `resident` groups of `size` fit one compute unit.
/// It goes before a lambda's parameters.
#define PYNEEDLE_LAUNCH_BOUNDS(size, resident) \
  [[intel::max_work_group_size(1, 1, size), intel::min_work_groups_per_cu(resident)]]
#else
#define PYNEEDLE_LAUNCH_BOUNDS(size, resident)
#endif

#ifdef SYCL_EXT_ONEAPI_ENQUEUE_FUNCTIONS
/// Queues a command group for which nobody will wait, which on CUDA saves recording an event.
#define PYNEEDLE_SUBMIT_WITHOUT_EVENT(queue, commands) \
  sycl::ext::oneapi::experimental::submit(queue, commands)
#else
#define PYNEEDLE_SUBMIT_WITHOUT_EVENT(queue, commands) (queue).submit(commands)
#endif

#ifdef SYCL_EXT_ONEAPI_ENQUEUE_BARRIER
#define PYNEEDLE_FOLLOW_QUEUE(queue, other) \
  (queue).ext_oneapi_submit_barrier({(other).ext_oneapi_submit_barrier()})
#else
#define PYNEEDLE_FOLLOW_QUEUE(queue, other) (other).wait()
#endif

namespace pyneedle {

/// Whether this pass of the compiler makes code that only a GPU can run.
#ifdef __NVPTX__
inline constexpr bool kCompilingForGpu = true;
#else
inline constexpr bool kCompilingForGpu = false;
#endif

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
