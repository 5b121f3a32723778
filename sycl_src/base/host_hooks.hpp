#pragma once

#include <functional>

#include "base/origin.hpp"

namespace pyneedle {

/// What the embedding language does for the runtime. Set once, before a device is used.
struct HostHooks {
  /// Runs code that may wait for a device. Python lets go of the GIL around it. Calls may nest.
  void (*run_blocking)(const std::function<void()>& body) = [](const auto& body) { body(); };

  /// Drops unreachable objects, as the last resort before an allocation fails. No lock is held.
  void (*collect_garbage)() = [] {};

  /// Where the program is, asked only while a pool is traced. No lock is held.
  Origin (*locate_allocation)() = [] { return Origin(); };
  std::uint32_t (*locate_release)() = [] { return std::uint32_t{0}; };
};

inline HostHooks& host_hooks() {
  static HostHooks hooks;
  return hooks;
}

/// Every wait goes through here. A lock held during the wait must be taken inside `body`.
inline void blocking(const std::function<void()>& body) { host_hooks().run_blocking(body); }

}  // namespace pyneedle
