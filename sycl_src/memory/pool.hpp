#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <utility>

#include "memory/block_map.hpp"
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

 private:
  friend class Pool;

  void swap(Allocation& other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(block_, other.block_);
    std::swap(data_, other.data_);
    std::swap(requested_, other.requested_);
  }

  Pool* pool_ = nullptr;
  BlockMap::Handle block_;
  std::byte* data_ = nullptr;
  std::size_t requested_ = 0;
};

/// The caching allocator of one in-order queue. Thread-safe.
///
/// A block that is given back can be handed out again at once, even with kernels in flight:
/// the queue runs its next user after its last one.
class Pool {
 public:
  static constexpr std::size_t kAlignment = 256;

  Pool(Upstream& upstream, std::size_t limit_bytes, std::size_t max_block_bytes);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  /// Throws OutOfMemory only after flushing the cache and collecting garbage.
  Allocation allocate(std::size_t bytes, UsmKind kind = UsmKind::device);

  /// For memory that the caller can do without: collects no garbage and does not throw.
  std::optional<Allocation> try_allocate(std::size_t bytes, UsmKind kind = UsmKind::device);

  [[nodiscard]] MemoryStats stats() const;
  void reset_peak();
  void empty_cache();

  /// Bounds reserved bytes, and releases the cache that is over the bound.
  void set_limit(std::size_t bytes);

  /// For a forked child, where locks and driver cannot be trusted: releases do nothing from now.
  void abandon() { abandoned_ = true; }

 private:
  friend class Allocation;

  std::optional<Allocation> take_cached(std::size_t requested, const BlockMap::Request& request);
  std::optional<Allocation> grow(std::size_t requested, UsmKind kind);
  std::optional<Allocation> add_segment(std::size_t requested, UsmKind kind, std::size_t bytes);
  Allocation hand_out(BlockMap::Handle block, std::size_t requested);
  void give_back(const Allocation& allocation);
  void trim_to(std::size_t reserved_bytes);
  [[nodiscard]] OutOfMemory explain_failure(std::size_t requested) const;

  Upstream& upstream_;
  std::size_t max_block_bytes_;
  std::atomic<bool> abandoned_ = false;

  /// Held across driver calls and waits. Taken only inside `blocking`, and before `mutex_`.
  std::mutex driver_mutex_;

  /// Guards what follows. Never held across a wait or a call into the host language.
  mutable std::mutex mutex_;
  BlockMap blocks_;
  MemoryStats stats_;
  /// Sizes the cache. Unlike the peak that users see, `reset_peak` leaves it alone.
  std::size_t working_set_bytes_ = 0;
};

}  // namespace pyneedle
