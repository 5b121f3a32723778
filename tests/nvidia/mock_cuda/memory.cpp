#include "memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <vector>

#include "errors.hpp"

namespace mock_cuda {
namespace {

// Far from the heap, the libraries and AddressSanitizer's shadow.
constexpr uint64_t kPreferredBase = 0x2000'0000'0000;
// A multiple of any page size. Each allocation starts this way into a granule, and so has the
// alignment that the driver promises and no more.
constexpr size_t kGranule = 64 << 10;
constexpr size_t kAlignment = 256;
constexpr size_t kGarbageFileBytes = 8 << 20;
constexpr int kReservation = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

void* pointer(uint64_t address) { return reinterpret_cast<void*>(address); }

size_t span_of(size_t size) { return (kAlignment + size + kGranule - 1) / kGranule * kGranule; }

void unmap(uint64_t start, size_t span) {
  mmap(pointer(start), span, PROT_NONE, kReservation | MAP_FIXED, -1, 0);
}

}  // namespace

Memory::Memory()
    : base_(reinterpret_cast<uint64_t>(mmap(pointer(kPreferredBase), kArenaCount * kArenaBytes,
                                            PROT_NONE, kReservation, -1, 0))),
      garbage_file_(memfd_create("mock_cuda_garbage", MFD_CLOEXEC)) {
  const std::vector<std::byte> garbage(kGranule, kGarbage);
  bool ready = pointer(base_) != MAP_FAILED;
  for (size_t done = 0; ready && done < kGarbageFileBytes; done += kGranule) {
    ready = write(garbage_file_, garbage.data(), kGranule) == ssize_t{kGranule};
  }
  if (!ready) {
    complain("the system gave no address space, or no memory file");
    throw Failure{CUDA_ERROR_OPERATING_SYSTEM};
  }
}

Memory::~Memory() {
  munmap(pointer(base_), kArenaCount * kArenaBytes);
  close(garbage_file_);
}

uint64_t Memory::allocate(MemoryKind kind, int device, size_t size) {
  if (size > kArenaBytes / 2) throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
  const bool on_device = kind == MemoryKind::device;
  const uint64_t start = find_room(on_device ? kDeviceArena : kHostArena, span_of(size));
  const uint64_t backing = on_device ? start + (kBackingArena - kDeviceArena) * kArenaBytes : start;
  map_garbage(backing, span_of(size));
  const uint64_t address = start + kAlignment;
  allocations_[address] = {kind, device, address, size,
                           static_cast<std::byte*>(pointer(backing + kAlignment))};
  return address;
}

void Memory::free(const Allocation& allocation) {
  unmap(reinterpret_cast<uint64_t>(allocation.bytes) - kAlignment, span_of(allocation.size));
  allocations_.erase(uint64_t{allocation.address});
}

const Allocation* Memory::find(uint64_t address) const {
  auto above = allocations_.upper_bound(address);
  if (above == allocations_.begin()) return nullptr;
  const Allocation& below = (--above)->second;
  return below.holds(address, 1) ? &below : nullptr;
}

size_t Memory::device_bytes(int device) const {
  size_t total = 0;
  for (const auto& [address, allocation] : allocations_) {
    if (allocation.kind == MemoryKind::device && allocation.device == device) {
      total += allocation.size;
    }
  }
  return total;
}

// Next fit, with an inaccessible granule after each allocation.
uint64_t Memory::find_room(Arena arena, size_t span) {
  const uint64_t first = base_ + arena * kArenaBytes;
  const size_t needed = span + kGranule;
  for (uint64_t start : {first + next_offset_[arena], first}) {
    for (auto next = allocations_.lower_bound(start);
         next != allocations_.end() && next->first < start + needed; ++next) {
      start = next->first - kAlignment + span_of(next->second.size) + kGranule;
    }
    if (start + needed <= first + kArenaBytes) {
      next_offset_[arena] = start + needed - first;
      return start;
    }
  }
  throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
}

// Private views of one file read as garbage, and take no memory until they are written.
void Memory::map_garbage(uint64_t start, size_t span) const {
  for (size_t done = 0; done < span; done += kGarbageFileBytes) {
    if (mmap(pointer(start + done), std::min(span - done, kGarbageFileBytes),
             PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, garbage_file_,
             0) == MAP_FAILED) {
      unmap(start, span);
      throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
    }
  }
  madvise(pointer(start), span, MADV_DONTFORK);
}

}  // namespace mock_cuda
