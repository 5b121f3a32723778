#pragma once

#include <map>

#include "memory/upstream.hpp"

namespace pyneedle::testing {

/// An upstream with addresses but no memory. It can refuse, and it notes misuse.
class FakeDevice final : public Upstream {
 public:
  explicit FakeDevice(std::size_t capacity) : capacity_(capacity) {}

  std::byte* allocate(std::size_t bytes, UsmKind /*kind*/) override {
    if (refusals > 0) {
      --refusals;
      return nullptr;
    }
    if (granted_bytes + bytes > capacity_) return nullptr;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): nobody dereferences device memory
    auto* memory = reinterpret_cast<std::byte*>(next_address_);
    next_address_ += bytes;
    granted_bytes += bytes;
    sizes_[memory] = bytes;
    return memory;
  }

  void release(std::byte* memory) override {
    if (busy) ++unsafe_releases;
    granted_bytes -= sizes_.at(memory);
    sizes_.erase(memory);
  }

  void wait() override { busy = false; }

  std::size_t granted_bytes = 0;
  /// How many of the next allocations to refuse.
  std::size_t refusals = 0;
  /// Set it to stand for work in flight.
  bool busy = false;
  std::size_t unsafe_releases = 0;

 private:
  std::size_t capacity_;
  std::uintptr_t next_address_ = std::uintptr_t{1} << 20;
  std::map<std::byte*, std::size_t> sizes_;
};

}  // namespace pyneedle::testing
