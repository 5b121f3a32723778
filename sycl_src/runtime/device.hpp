#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>

#include "memory/pool.hpp"
#include "runtime/device_info.hpp"

namespace pyneedle {

class Queue;

/// A SYCL device with its queue and its pool, both made at first use.
///
/// Devices last until the process ends, and are never destroyed: SYCL's own statics may be gone
/// by then. This header is free of SYCL, so that host-only code compiles quickly.
class Device {
 public:
  struct Native;

  Device(DeviceInfo info, std::unique_ptr<Native> native);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  [[nodiscard]] const DeviceInfo& info() const { return info_; }
  Queue& queue();
  Pool& pool();

  /// Waits for all queued work, and throws any error that it reported.
  void synchronize();

  /// The limit that the pool starts with.
  [[nodiscard]] std::size_t default_limit() const;

 private:
  friend void drain_devices();
  friend class Registry;

  void open();

  DeviceInfo info_;
  std::unique_ptr<Native> native_;
  std::once_flag opening_;
  std::atomic<bool> is_open_ = false;
  std::unique_ptr<Queue> queue_;
  std::unique_ptr<Pool> pool_;
};

/// Every SYCL device that has device USM.
std::span<Device* const> devices();

/// The device named "cpu", "gpu:1" and so on. Never stands one kind in for another.
Device& find_device(std::string_view id);

/// Whether this process is a fork of one that had used SYCL, and so must not call it.
bool is_forked_child();
void refuse_if_forked();

/// Waits for the work of every open device. Call it before exit: queued work crashes drivers.
void drain_devices();

}  // namespace pyneedle
