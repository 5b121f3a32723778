#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "base/errors.hpp"
#include "base/host_hooks.hpp"
#include "runtime/device.hpp"

namespace pyneedle::plan {

/// The block in which the plans of one step keep their temporaries, one replay at a time.
class Arena {
 public:
  /// The right to use the arena. Work that is queued under it runs before the next holder's.
  class Turn {
   public:
    explicit Turn(Arena& arena) : arena_(arena), lock_(arena.mutex_, std::defer_lock) {
      refuse_if_forked();  // a thread that this process lacks may hold the lock
      if (arena.holder_ == std::this_thread::get_id()) {
        fail("a captured step cannot be called from one of its own host steps");
      }
      if (!lock_.try_lock()) blocking([&] { lock_.lock(); });
      arena.holder_ = std::this_thread::get_id();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { arena_.holder_ = std::thread::id(); }

    /// At least `bytes` on `device`, and at most `most`.
    [[nodiscard]] std::byte* memory(Device& device, std::size_t bytes, std::size_t most) const {
      Allocation& block = arena_.blocks_[&device];
      if (block.bytes() < bytes || block.bytes() > most) {
        block = {};  // first, so that the two are never live together
        block = device.pool().allocate(bytes, UsmKind::device,
                                       {.is_scratch = true, .kernel = "captured step"});
      }
      return block.data();
    }

    /// The id of the block on `device` in its pool's traces, or 0.
    [[nodiscard]] auto block_id(Device& device) const { return arena_.blocks_[&device].id(); }

   private:
    Arena& arena_;
    std::unique_lock<std::mutex> lock_;
  };

 private:
  std::mutex mutex_;
  std::atomic<std::thread::id> holder_;
  std::map<Device*, Allocation> blocks_;
};

}  // namespace pyneedle::plan
