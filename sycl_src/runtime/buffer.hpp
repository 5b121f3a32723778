#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "runtime/device.hpp"

namespace pyneedle {

/// Bytes of USM on one device, given back to the pool when the buffer is destroyed.
/// That is safe with kernels in flight. The host never dereferences the memory.
class Buffer {
 public:
  /// Has no memory behind it until `back` is called.
  Buffer(Device& device, std::size_t bytes, UsmKind kind = UsmKind::device, const Label& label = {})
      : device_(device), bytes_(bytes), kind_(kind), label_(label) {}

  /// Stands for memory from outside the pool, which `memory`'s owner keeps valid.
  Buffer(Device& device, std::shared_ptr<std::byte> memory, std::size_t bytes, UsmKind kind,
         bool read_only = false)
      : device_(device),
        bytes_(bytes),
        kind_(kind),
        is_read_only_(read_only),
        foreign_(std::move(memory)) {}

  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  /// Takes memory from the pool, unless the buffer has some.
  void back() {
    if (data() == nullptr) allocation_ = device_.pool().allocate(bytes_, kind_, label_);
  }

  /// Remembers the first kernel that writes to the buffer's memory, for error reports and traces.
  void note_writer(std::string_view kernel) {
    if (has_writer_.load(std::memory_order_relaxed)) return;
    has_writer_.store(true, std::memory_order_relaxed);
    allocation_.annotate({.kernel = kernel});
  }

  /// Empty for foreign memory, and until the buffer is backed.
  [[nodiscard]] const Allocation& allocation() const { return allocation_; }

  [[nodiscard]] std::byte* data() const { return foreign_ ? foreign_.get() : allocation_.data(); }
  [[nodiscard]] Device& device() const { return device_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] UsmKind kind() const { return kind_; }
  [[nodiscard]] bool is_read_only() const { return is_read_only_; }

  /// Whether the two share bytes. Another library may lend the same memory twice, or lend ours.
  [[nodiscard]] bool overlaps(const Buffer& other) const {
    if (this == &other) return true;
    if (!(foreign_ || other.foreign_) || data() == nullptr || other.data() == nullptr) return false;
    return std::less()(data(), other.data() + other.bytes_) &&
           std::less()(other.data(), data() + bytes_);
  }

  /// Counts the launches that wrote to the buffer, so that autograd can notice a stale value.
  [[nodiscard]] std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void bump_version() { version_.fetch_add(1, std::memory_order_relaxed); }

 private:
  Device& device_;
  std::size_t bytes_;
  UsmKind kind_;
  bool is_read_only_ = false;
  Label label_;
  std::atomic<bool> has_writer_ = false;
  Allocation allocation_;
  std::shared_ptr<std::byte> foreign_;
  std::atomic<std::uint64_t> version_ = 0;
};

/// While one of these lives, this thread's new buffers get no memory until a launch needs it.
class DeferredBacking {
 public:
  DeferredBacking() { ++depth_; }
  DeferredBacking(const DeferredBacking&) = delete;
  DeferredBacking& operator=(const DeferredBacking&) = delete;
  ~DeferredBacking() { --depth_; }

  static bool active() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
};

inline std::shared_ptr<Buffer> make_buffer(Device& device, std::size_t bytes,
                                           UsmKind kind = UsmKind::device,
                                           const Label& label = {}) {
  auto buffer = std::make_shared<Buffer>(device, bytes, kind, label);
  if (!DeferredBacking::active()) buffer->back();
  return buffer;
}

}  // namespace pyneedle
