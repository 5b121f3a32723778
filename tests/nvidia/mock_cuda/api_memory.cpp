// Entry points that allocate, describe, copy and fill memory.
#include <cstring>

#include "driver.hpp"

using namespace mock_cuda;

namespace {

size_t free_bytes(const Driver& driver, const Context& context) {
  return context.card.memory - driver.memory->device_bytes(context.device);
}

CUdeviceptr allocate(Driver& driver, MemoryKind kind, size_t size) {
  const Context& context = driver.current();
  if (kind == MemoryKind::host && size == 0) return 0;
  require(size > 0, CUDA_ERROR_INVALID_VALUE, "the size is 0");
  if (kind == MemoryKind::device && size > free_bytes(driver, context)) {
    throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
  }
  return driver.memory->allocate(kind, context.device, size);
}

CUresult allocate_pinned(const char* symbol, void** pointer, size_t size, unsigned flags) {
  return serve(symbol, [&](Driver& driver) {
    constexpr unsigned kKnown =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    require((flags & ~kKnown) == 0, CUDA_ERROR_INVALID_VALUE, "unknown flags %#x", flags);
    void*& result = output(pointer);
    result = reinterpret_cast<void*>(allocate(driver, MemoryKind::host, size));
  });
}

CUresult deallocate(const char* symbol, CUdeviceptr address, bool pinned) {
  return serve(symbol, [&](Driver& driver) {
    const Context& context = driver.current();
    if (address == 0) return;
    const Allocation* allocation = driver.memory->find(address);
    require(allocation != nullptr && allocation->address == address, CUDA_ERROR_INVALID_VALUE,
            "%#llx is not the start of a live allocation", address);
    require((allocation->kind == MemoryKind::host) == pinned, CUDA_ERROR_INVALID_VALUE,
            "%#llx is for %s", address, pinned ? "cuMemFree" : "cuMemFreeHost");
    driver.finish_all_work();
    context.report_fault();
    driver.memory->free(*allocation);
  });
}

const Allocation& allocation_of(const Driver& driver, CUdeviceptr address, size_t size) {
  const Allocation* allocation = driver.memory->find(address);
  require(allocation != nullptr, CUDA_ERROR_INVALID_VALUE, "%#llx is in no allocation", address);
  require(allocation->holds(address, size), CUDA_ERROR_INVALID_VALUE,
          "%zu bytes at %#llx pass the end of their allocation", size, address);
  return *allocation;
}

// The source or the destination of a copy.
struct Side {
  std::byte* bytes;
  bool pageable;
  bool on_host;
};

Side side_at(const Driver& driver, CUdeviceptr address, size_t size) {
  require(address != 0, CUDA_ERROR_INVALID_VALUE, "a pointer is null");
  if (!driver.memory->reserves(address)) return {reinterpret_cast<std::byte*>(address), true, true};
  const Allocation& allocation = allocation_of(driver, address, size);
  return {allocation.at(address), false, allocation.kind == MemoryKind::host};
}

// `width` counts values, and `pitch` bytes.
struct Rectangle {
  CUdeviceptr address;
  size_t width;
  size_t height = 1;
  size_t pitch = 0;
};

template <class Value>
CUresult fill(const char* symbol, Rectangle area, Value value, CUstream stream_handle) {
  return serve(symbol, [&](Driver& driver) {
    Stream& stream = driver.stream(stream_handle);
    if (area.width == 0 || area.height == 0) return;
    require(area.address % sizeof value == 0 && area.pitch % sizeof value == 0,
            CUDA_ERROR_INVALID_VALUE, "the address %#llx or the pitch is not a multiple of %zu",
            area.address, sizeof value);
    size_t row_bytes = 0, last_row = 0, extent = 0;
    require(!__builtin_mul_overflow(area.width, sizeof value, &row_bytes) &&
                !__builtin_mul_overflow(area.height - 1, area.pitch, &last_row) &&
                !__builtin_add_overflow(last_row, row_bytes, &extent),
            CUDA_ERROR_INVALID_VALUE, "the size overflows");
    require(area.height == 1 || area.pitch >= row_bytes, CUDA_ERROR_INVALID_VALUE,
            "rows of %zu bytes do not fit a pitch of %zu", row_bytes, area.pitch);
    const Allocation& allocation = allocation_of(driver, area.address, extent);
    require(allocation.reachable_from(stream.context.device), CUDA_ERROR_INVALID_VALUE,
            "%#llx is on another card than the stream", area.address);
    stream.submit([area, value, bytes = allocation.at(area.address)] {
      for (size_t row = 0; row < area.height; ++row) {
        std::fill_n(reinterpret_cast<Value*>(bytes + row * area.pitch), area.width, value);
      }
    });
  });
}

// Without an allocation it writes the attribute's default. False if that is all there is to say.
bool describe(Driver& driver, CUpointer_attribute attribute, CUdeviceptr address, void* data) {
  const Allocation* found = driver.memory->find(address);
  const auto write = [&]<class T>(T value, bool known) {
    output(static_cast<T*>(data)) = known ? value : T{};
    return known;
  };
  const Allocation allocation = found != nullptr ? *found : Allocation{};
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return write(handle_of(driver.context_of(allocation.device)), found);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return write(allocation.kind == MemoryKind::host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
                   found);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return write(address, found);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return write(reinterpret_cast<void*>(address),
                   found && allocation.kind != MemoryKind::device);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return write(unsigned{allocation.kind == MemoryKind::managed}, found);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      write(found != nullptr ? allocation.device : CU_DEVICE_INVALID, true);
      return found;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return write(CUdeviceptr{allocation.address}, found);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return write(allocation.size, found);
    default:
      throw Violation{CUDA_ERROR_INVALID_VALUE, format("the mock has no attribute %d", attribute)};
  }
}

}  // namespace

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return serve(__func__, [&](Driver& driver) {
    const Context& context = driver.current();
    if (free != nullptr) *free = free_bytes(driver, context);
    if (total != nullptr) *total = context.card.memory;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return serve(__func__, [&](Driver& driver) {
    CUdeviceptr& result = output(address);
    result = allocate(driver, MemoryKind::device, size);
  });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned flags) {
  return serve(__func__, [&](Driver& driver) {
    require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, CUDA_ERROR_INVALID_VALUE,
            "invalid flags %#x", flags);
    CUdeviceptr& result = output(address);
    result = allocate(driver, MemoryKind::managed, size);
  });
}

CUresult cuMemAllocHost(void** pointer, size_t size) {
  return allocate_pinned(__func__, pointer, size, 0);
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  return allocate_pinned(__func__, pointer, size, flags);
}

CUresult cuMemFree(CUdeviceptr address) { return deallocate(__func__, address, false); }

CUresult cuMemFreeHost(void* pointer) {
  return deallocate(__func__, reinterpret_cast<CUdeviceptr>(pointer), true);
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  return serve(__func__, [&](Driver& driver) {
    if (!describe(driver, attribute, address, data)) throw Failure{CUDA_ERROR_INVALID_VALUE};
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** data,
                                CUdeviceptr address) {
  return serve(__func__, [&](Driver& driver) {
    require(attributes != nullptr && data != nullptr, CUDA_ERROR_INVALID_VALUE, "an array is null");
    for (unsigned i = 0; i < count; ++i) describe(driver, attributes[i], address, data[i]);
  });
}

CUresult cuMemcpyAsync(CUdeviceptr destination, CUdeviceptr source, size_t size, CUstream handle) {
  return serve(__func__, [&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    if (size == 0) return;
    const Side to = side_at(driver, destination, size);
    const Side from = side_at(driver, source, size);
    require(destination >= source + size || source >= destination + size || destination == source,
            CUDA_ERROR_INVALID_VALUE, "the source and the destination overlap");
    const bool synchronous = to.pageable || (to.on_host && from.on_host);
    if (from.pageable && !synchronous) {
      stream.submit(
          [to, staged = std::vector(from.bytes, from.bytes + size)] {
            std::memcpy(to.bytes, staged.data(), staged.size());
          },
          size);
      return;
    }
    stream.submit([to, from, size] { std::memmove(to.bytes, from.bytes, size); });
    if (synchronous) {
      stream.finish();
      stream.context.report_fault();
    }
  });
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  return fill(__func__, {address, count}, value, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr address, unsigned short value, size_t count,
                          CUstream stream) {
  return fill(__func__, {address, count}, value, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  return fill(__func__, {address, count}, value, stream);
}

CUresult cuMemsetD2D8Async(CUdeviceptr address, size_t pitch, unsigned char value, size_t width,
                           size_t height, CUstream stream) {
  return fill(__func__, {address, width, height, pitch}, value, stream);
}

CUresult cuMemsetD2D32Async(CUdeviceptr address, size_t pitch, unsigned value, size_t width,
                            size_t height, CUstream stream) {
  return fill(__func__, {address, width, height, pitch}, value, stream);
}
