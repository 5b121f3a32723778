#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "base/host_hooks.hpp"
#include "runtime/device.hpp"

namespace pyneedle {

class Buffer;

/// While one is this thread's `innermost`, new buffers are pending: they get neither memory nor
/// values until the work that was put off has run.
struct Deferral {
  explicit Deferral(bool keeps_origins) : keeps_origins(keeps_origins) {}

  static Deferral*& innermost();

  /// Whether buffers and launches remember where they were made, for a trace of the later run.
  const bool keeps_origins;
  const std::uint64_t id = next_id();
  std::vector<std::weak_ptr<Buffer>> made;

 private:
  static std::uint64_t next_id();
};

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
    if (data() != nullptr) return;
    allocation_ = device_.pool().allocate(bytes_, kind_, label_, origin_);
    if (saved_by_ != 0) allocation_.annotate({.saved_by = saved_by_});
  }

  /// Another buffer of this size, label and origin, with no memory.
  [[nodiscard]] std::shared_ptr<Buffer> twin() const { return twin(bytes_, label_); }
  /// Another of this origin.
  [[nodiscard]] std::shared_ptr<Buffer> twin(std::size_t bytes, const Label& label) const;

  /// Makes where the program is now the origin of the memory that the buffer will get.
  void locate() { origin_ = host_hooks().locate_allocation(); }

  /// Tells traces what the buffer is for: now, or when it gets its memory.
  void annotate(const Annotation& annotation);

  [[nodiscard]] const Label& label() const { return label_; }
  [[nodiscard]] const Origin& origin() const { return origin_; }
  [[nodiscard]] std::uint32_t saved_by() const { return saved_by_; }

  /// Whether the work that gives it values has been put off, and has not been queued since.
  [[nodiscard]] bool is_pending() const { return awaited_ != 0; }
  [[nodiscard]] bool awaits(const Deferral* deferral) const {
    return deferral != nullptr && awaited_ == deferral->id;
  }
  void await(const Deferral& deferral) { awaited_ = deferral.id; }
  void note_computed() { awaited_ = 0; }

  /// Whether another library has ever been able to reach the memory.
  [[nodiscard]] bool is_shared() const { return is_shared_; }
  void note_shared() { is_shared_ = true; }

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
  void set_version(std::uint64_t version) { version_.store(version, std::memory_order_relaxed); }

 private:
  Device& device_;
  std::size_t bytes_;
  UsmKind kind_;
  bool is_read_only_ = false;
  Label label_;
  Origin origin_;
  std::uint32_t saved_by_ = 0;
  std::atomic<std::uint64_t> awaited_ = 0;
  std::atomic<bool> is_shared_ = false;
  std::atomic<bool> has_writer_ = false;
  Allocation allocation_;
  std::shared_ptr<std::byte> foreign_;
  std::atomic<std::uint64_t> version_ = 0;
};

/// Gives a new buffer its memory, or leaves it pending under this thread's Deferral.
std::shared_ptr<Buffer> provided(std::shared_ptr<Buffer> buffer);

inline std::shared_ptr<Buffer> make_buffer(Device& device, std::size_t bytes,
                                           UsmKind kind = UsmKind::device,
                                           const Label& label = {}) {
  return provided(std::make_shared<Buffer>(device, bytes, kind, label));
}

}  // namespace pyneedle
