#include <algorithm>
#include <cstring>
#include <span>

#include "cuda_adapter/answer.hpp"
#include "cuda_adapter/queue.hpp"

namespace pyneedle::cuda {
namespace {

// With unified addressing, which every 64-bit driver has, the two kinds of address are one.
CUdeviceptr on_device(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }
void* on_host(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void check_request(const ur_usm_desc_t* wishes, ur_usm_pool_handle_t pool, std::size_t bytes) {
  require(pool == nullptr, UR_RESULT_ERROR_UNSUPPORTED_FEATURE);
  require(bytes > 0, UR_RESULT_ERROR_INVALID_USM_SIZE);
  require(wishes == nullptr || wishes->align == 0 || kAllocationAlignment % wishes->align == 0,
          UR_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
}

void allocate_host(ur_context_handle_t context, const ur_usm_desc_t* wishes,
                   ur_usm_pool_handle_t pool, std::size_t bytes, void** out) {
  check_request(wishes, pool, bytes);
  const CurrentContext current(context->native());
  driver().cuMemHostAlloc(out, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
}

void allocate_device(ur_context_handle_t context, ur_device_handle_t device,
                     const ur_usm_desc_t* wishes, ur_usm_pool_handle_t pool, std::size_t bytes,
                     void** out) {
  require(device == context->device, UR_RESULT_ERROR_INVALID_DEVICE);
  check_request(wishes, pool, bytes);
  const CurrentContext current(context->native());
  CUdeviceptr address = 0;
  driver().cuMemAlloc(&address, bytes);
  *out = on_host(address);
}

void allocate_shared(ur_context_handle_t context, ur_device_handle_t device,
                     const ur_usm_desc_t* wishes, ur_usm_pool_handle_t pool, std::size_t bytes,
                     void** out) {
  require(device == context->device, UR_RESULT_ERROR_INVALID_DEVICE);
  check_request(wishes, pool, bytes);
  const CurrentContext current(context->native());
  CUdeviceptr address = 0;
  driver().cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL);
  *out = on_host(address);
}

struct Allocation {
  ur_usm_type_t type = UR_USM_TYPE_UNKNOWN;
  CUdeviceptr base = 0;
  std::size_t bytes = 0;
};

/// The driver is asked, so that memory which another library took on this card counts as USM too.
/// The context must be current.
Allocation allocation_at(ur_context_handle_t context, const void* address) {
  Allocation found;
  unsigned memory_type = 0;
  unsigned is_managed = 0;
  int ordinal = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, attributes.size()> values{&memory_type, &is_managed, &ordinal, &found.base,
                                              &found.bytes};
  // cuda.h gives a foreign pointer both answers: success with no type, and this error.
  if (!driver().cuPointerGetAttributes.succeeds_unless(CUDA_ERROR_INVALID_CONTEXT,
                                                       attributes.size(), attributes.data(),
                                                       values.data(), on_device(address)))
    return {};
  if (memory_type == CU_MEMORYTYPE_HOST && is_managed == 0) {
    found.type = UR_USM_TYPE_HOST;
  } else if (memory_type != 0 && ordinal == context->device->ordinal) {
    found.type = is_managed != 0 ? UR_USM_TYPE_SHARED : UR_USM_TYPE_DEVICE;
  }
  return found;
}

void free_memory(ur_context_handle_t context, void* address) {
  const CurrentContext current(context->native());
  if (allocation_at(context, address).type == UR_USM_TYPE_HOST) {
    driver().cuMemFreeHost(address);
  } else {
    driver().cuMemFree(on_device(address));
  }
}

void describe(ur_context_handle_t context, const void* address, ur_usm_alloc_info_t query,
              std::size_t room, void* out, std::size_t* size) {
  const Answer answer{room, out, size};
  const CurrentContext current(context->native());
  const Allocation found = allocation_at(context, address);
  if (query == UR_USM_ALLOC_INFO_TYPE) return answer.as<ur_usm_type_t>(found.type);
  require(found.type != UR_USM_TYPE_UNKNOWN, UR_RESULT_ERROR_INVALID_VALUE);
  switch (query) {
    case UR_USM_ALLOC_INFO_BASE_PTR:
      return answer.as<void*>(on_host(found.base));
    case UR_USM_ALLOC_INFO_SIZE:
      return answer.as<std::size_t>(found.bytes);
    case UR_USM_ALLOC_INFO_DEVICE:
      return answer.as<ur_device_handle_t>(context->device);
    default:
      Answer::unknown();
  }
}

void copy(ur_queue_handle_t queue, bool blocking, void* to, const void* from, std::size_t bytes,
          std::uint32_t count, const ur_event_handle_t* after, ur_event_handle_t* done) {
  enqueue(queue, {count, after, done}, [&](CUstream stream) {
    if (bytes > 0) driver().cuMemcpyAsync(on_device(to), on_device(from), bytes, stream);
    if (blocking) driver().cuStreamSynchronize(stream);
  });
}

/// The driver repeats at most four bytes. So a longer pattern is a row of a matrix, which is filled
/// a column at a time.
void repeat(CUdeviceptr to, std::span<const unsigned char> pattern, std::size_t times,
            CUstream stream) {
  const std::size_t width = pattern.size();
  if (std::ranges::count(pattern, pattern.front()) == std::ssize(pattern)) {
    return driver().cuMemsetD8Async(to, pattern.front(), width * times, stream);
  }
  if (to % 4 != 0 || width % 4 != 0) {
    for (std::size_t at = 0; at < width; ++at) {
      driver().cuMemsetD2D8Async(to + at, width, pattern[at], 1, times, stream);
    }
    return;
  }
  for (std::size_t at = 0; at < width; at += 4) {
    std::uint32_t word = 0;
    std::memcpy(&word, &pattern[at], sizeof word);
    if (width == 4) return driver().cuMemsetD32Async(to, word, times, stream);
    driver().cuMemsetD2D32Async(to + at, width, word, 1, times, stream);
  }
}

void fill(ur_queue_handle_t queue, void* to, std::size_t width, const void* pattern,
          std::size_t bytes, std::uint32_t count, const ur_event_handle_t* after,
          ur_event_handle_t* done) {
  require(width > 0 && bytes % width == 0, UR_RESULT_ERROR_INVALID_SIZE);
  enqueue(queue, {count, after, done}, [&](CUstream stream) {
    if (bytes == 0) return;
    repeat(on_device(to), {static_cast<const unsigned char*>(pattern), width}, bytes / width,
           stream);
  });
}

}  // namespace

void add_memory_functions(Table& table) {
  PYNEEDLE_IMPLEMENT(table, urUSMHostAlloc, allocate_host);
  PYNEEDLE_IMPLEMENT(table, urUSMDeviceAlloc, allocate_device);
  PYNEEDLE_IMPLEMENT(table, urUSMSharedAlloc, allocate_shared);
  PYNEEDLE_IMPLEMENT(table, urUSMFree, free_memory);
  PYNEEDLE_IMPLEMENT(table, urUSMGetMemAllocInfo, describe);
  PYNEEDLE_IMPLEMENT(table, urEnqueueUSMMemcpy, copy);
  PYNEEDLE_IMPLEMENT(table, urEnqueueUSMFill, fill);
}

}  // namespace pyneedle::cuda
