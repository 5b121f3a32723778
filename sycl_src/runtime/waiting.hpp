#pragma once

#include <functional>
#include <sycl/sycl.hpp>

#include "base/errors.hpp"
#include "base/host_hooks.hpp"

namespace pyneedle {

[[noreturn]] inline void raise_failed_work(const std::exception& cause) {
  fail<DeviceError>("queued work failed on the device: ", cause.what());
}

/// Every wait for a queue or an event goes through here. CUDA reports a kernel's fault from the
/// wait itself, and not through the queue's handler.
inline void wait_for_device(const std::function<void()>& wait) {
  try {
    blocking(wait);
  } catch (const sycl::exception& cause) {
    raise_failed_work(cause);
  }
}

}  // namespace pyneedle
