#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "memory/block_map.hpp"
#include "memory/guards.hpp"
#include "memory/out_of_memory.hpp"

namespace pyneedle {

class Pool;

/// Owns one block of a pool, and gives it back when destroyed. The pool must outlive it.
class Allocation {
 public:
  Allocation() = default;
  Allocation(Allocation&& other) noexcept { swap(other); }
  Allocation& operator=(Allocation&& other) noexcept {
    Allocation(std::move(other)).swap(*this);
    return *this;
  }
  ~Allocation();

  /// Null for zero bytes.
  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t bytes() const { return requested_; }

  /// Names the block in its pool's traces. 0 for zero bytes.
  [[nodiscard]] std::uint64_t id() const { return pool_ == nullptr ? 0 : block_->id; }
  [[nodiscard]] Label label() const;
  void annotate(const Annotation& annotation) const;

  /// In debug mode, waits, and gives the offset from `data` of the first write outside the block.
  [[nodiscard]] std::optional<std::ptrdiff_t> find_overrun() const;

 private:
  friend class Pool;

  void swap(Allocation& other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(block_, other.block_);
    std::swap(data_, other.data_);
    std::swap(requested_, other.requested_);
  }

  /// With the rounding and any guards.
  [[nodiscard]] std::span<std::byte> whole_block() const {
    return {block_->segment.base + block_->offset, block_->bytes};
  }

  Pool* pool_ = nullptr;
  BlockMap::Handle block_;
  std::byte* data_ = nullptr;
  std::size_t requested_ = 0;
};

struct AllocatorMode {
  /// If set, fresh and freed blocks are poisoned through it, and blocks get guards.
  ByteAccess* debug = nullptr;
  /// Every block comes from the driver, and goes back to it at the next allocation.
  bool bypass = false;
};

/// The caching allocator of one in-order queue. Thread-safe.
///
/// A block that is given back can be handed out again at once, even with kernels in flight:
/// the queue runs its next user after its last one.
class Pool {
 public:
  static constexpr std::size_t kAlignment = 256;

  Pool(Upstream& upstream, std::size_t limit_bytes, std::size_t max_block_bytes,
       AllocatorMode mode = {});
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  /// Throws OutOfMemory only after flushing the cache and collecting garbage.
  /// Traces get `origin`, or if that has no stack, where the program is now.
  Allocation allocate(std::size_t bytes, UsmKind kind = UsmKind::device, const Label& label = {},
                      const Origin& origin = {});

  /// For memory that the caller can do without: collects no garbage and does not throw.
  std::optional<Allocation> try_allocate(std::size_t bytes, UsmKind kind = UsmKind::device,
                                         const Label& label = {}, const Origin& origin = {});

  [[nodiscard]] MemoryStats stats() const;
  void reset_peak();
  void empty_cache();

  /// Bounds reserved bytes, and releases the cache that is over the bound.
  void set_limit(std::size_t bytes);

  /// For a forked child, where locks and driver cannot be trusted: releases do nothing from now.
  void abandon() { abandoned_ = true; }

  /// For the end of the process: releases queue no more work on the device.
  void stop_poisoning() { poisons_releases_ = false; }
  [[nodiscard]] bool has_guards() const { return mode_.debug != nullptr; }

  /// Tells `trace` what is live now, and then of every change until it is detached.
  void attach(std::shared_ptr<Trace> trace);
  void detach(const std::shared_ptr<Trace>& trace);

 private:
  friend class Allocation;

  struct Order {
    std::size_t requested;
    BlockMap::Request request;
    const Label& label;
    Origin origin;
  };

  std::optional<Allocation> take_cached(const Order& order, const BlockMap::Request& request);
  std::optional<Allocation> grow(const Order& order);
  std::optional<Allocation> add_segment(const Order& order, std::size_t bytes);
  Allocation hand_out(BlockMap::Handle block, const Order& order);
  void give_back(const Allocation& allocation);
  void trim_to(std::size_t reserved_bytes);
  [[nodiscard]] std::size_t guard_bytes() const { return has_guards() ? kGuardBytes : 0; }
  [[nodiscard]] std::size_t block_size(std::size_t requested) const;
  [[nodiscard]] std::vector<Lifetime> live_blocks() const;
  [[nodiscard]] OutOfMemory explain_failure(std::size_t requested, const Label& label) const;

  Upstream& upstream_;
  std::size_t max_block_bytes_;
  AllocatorMode mode_;
  std::atomic<bool> poisons_releases_;
  std::atomic<bool> traced_ = false;
  std::atomic<bool> abandoned_ = false;

  /// Held across driver calls and waits. Taken only inside `blocking`, and before `mutex_`.
  std::mutex driver_mutex_;

  /// Guards what follows. Never held across a wait or a call into the host language.
  mutable std::mutex mutex_;
  BlockMap blocks_;
  MemoryStats stats_;
  std::uint64_t last_id_ = 0;
  std::vector<std::shared_ptr<Trace>> traces_;
  /// Sizes the cache. Unlike the peak that users see, `reset_peak` leaves it alone.
  std::size_t working_set_bytes_ = 0;
};

/// For tests: how many more requests the pools grant before they refuse all. Negative: no bound.
inline std::atomic<std::int64_t> allocations_left = -1;

}  // namespace pyneedle
