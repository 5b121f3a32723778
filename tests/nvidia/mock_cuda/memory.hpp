// The unified address space: device, pinned and managed allocations.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace mock_cuda {

// What memory holds before it is written. As a float it is NaN, and as an index -1.
inline constexpr std::byte kGarbage{0xFF};

enum class MemoryKind { device, host, managed };

struct Allocation {
  MemoryKind kind;
  int device;
  uint64_t address;
  size_t size;
  std::byte* bytes;  // Where the contents are, which for device memory is not at `address`.

  bool holds(uint64_t start, size_t count) const {
    return start - address <= size && count <= size - (start - address);
  }
  std::byte* at(uint64_t start) const { return bytes + (start - address); }
  // No card has peer access to another.
  bool reachable_from(int card) const { return kind != MemoryKind::device || device == card; }
};

// Addresses are the same in each run, and are not used again until the arena has gone round, so a
// stale pointer stays invalid.
class Memory {
 public:
  Memory();
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  uint64_t allocate(MemoryKind kind, int device, size_t size);
  void free(const Allocation& allocation);

  // The allocation that holds this address, or null.
  const Allocation* find(uint64_t address) const;
  // Whether only the driver could have handed this address out.
  bool reserves(uint64_t address) const { return address - base_ < kArenaCount * kArenaBytes; }

  size_t device_bytes(int device) const;
  const std::map<uint64_t, Allocation>& allocations() const { return allocations_; }

 private:
  // The device arena is never accessible: its contents are at the same offset in the backing one.
  enum Arena { kDeviceArena, kHostArena, kBackingArena, kArenaCount };
  static constexpr uint64_t kArenaBytes = uint64_t{1} << 39;

  uint64_t find_room(Arena arena, size_t span);
  void map_garbage(uint64_t start, size_t span) const;

  uint64_t base_;
  int garbage_file_;
  uint64_t next_offset_[kArenaCount] = {};
  std::map<uint64_t, Allocation> allocations_;
};

}  // namespace mock_cuda
