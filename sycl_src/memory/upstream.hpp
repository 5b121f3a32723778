#pragma once

#include <cstddef>
#include <cstdint>

namespace pyneedle {

enum class UsmKind : std::uint8_t { device, host, shared };

/// Where a pool gets its memory: a SYCL driver, or a fake in tests.
class Upstream {
 public:
  virtual ~Upstream() = default;

  /// Null when the driver refuses.
  virtual std::byte* allocate(std::size_t bytes, UsmKind kind) = 0;

  /// Called only after `wait`, so that no queued work still uses the memory.
  virtual void release(std::byte* memory) = 0;

  /// Returns once all work queued so far has finished.
  virtual void wait() = 0;
};

}  // namespace pyneedle
