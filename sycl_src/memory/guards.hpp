#pragma once

// Debug mode's bytes: poison inside a block, and a guard on each side of it.

#include <cstddef>
#include <optional>
#include <span>

namespace pyneedle {

/// Reaches into device memory, in order with the device's other work.
class ByteAccess {
 public:
  virtual ~ByteAccess() = default;

  /// Does not wait.
  virtual void fill(std::span<std::byte> memory, std::byte value) = 0;
  virtual void read(const std::byte* memory, std::span<std::byte> to) = 0;
};

/// NaN in every float type, and -1 in every signed integer.
inline constexpr std::byte kPoison{0xFF};
inline constexpr std::size_t kGuardBytes = 256;

/// Poisons `data`, and makes guards of the rest of `block`.
void arm_guards(ByteAccess& access, std::span<std::byte> block, std::span<std::byte> data);

/// The first changed guard byte, counted from the start of `data`. It mends the guards.
std::optional<std::ptrdiff_t> find_broken_guard(ByteAccess& access, std::span<std::byte> block,
                                                std::span<std::byte> data);

}  // namespace pyneedle
