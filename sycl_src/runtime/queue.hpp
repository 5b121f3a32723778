#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <sycl/sycl.hpp>
#include <vector>

#include "base/compiler.hpp"
#include "memory/guards.hpp"
#include "memory/upstream.hpp"
#include "runtime/index_fault.hpp"
#include "runtime/usm.hpp"

namespace pyneedle {

/// A device's one in-order SYCL queue, in its platform's default context.
class Queue final : public Upstream, public ByteAccess {
 public:
  static constexpr std::size_t kStateBytes = 16;

  explicit Queue(const sycl::device& device);

  std::byte* allocate(std::size_t bytes, UsmKind kind) override;
  void release(std::byte* memory) override;
  void wait() override;
  void fill(std::span<std::byte> memory, std::byte value) override;
  void read(const std::byte* memory, std::span<std::byte> to) override;

  /// Waits, then throws the first error that queued work has reported, once.
  void synchronize();

  /// Queues one command, and waits if the host has run too far ahead of the device.
  /// A command that `checks_indices` may write to `fault()`.
  template <typename CommandGroup>
  void submit(const CommandGroup& commands, bool checks_indices = false) {
    const bool is_milestone = ++started_ % kCommandsPerMilestone == 0;
    if (!is_milestone && !checks_indices) {
      PYNEEDLE_SUBMIT_WITHOUT_EVENT(queue_, commands);
      ++queued_;
      return;
    }
    const sycl::event event = queue_.submit(commands);
    ++queued_;
    if (checks_indices) note_check(event);
    if (is_milestone) pass_milestone(event);
  }

  /// Waits for the last command that checks indices, and throws if one found a fault. The work
  /// behind that command keeps the device busy meanwhile.
  void await_checks();

  /// Makes later work wait for what `other` holds now. The host does not wait.
  void follow(sycl::queue& other);

  /// Lets go of `owner` once the work that is queued now has run: at once if there is none, and
  /// else in the next `synchronize` or `release_retired`. It never waits, so it suits destructors.
  void retire(std::shared_ptr<void> owner);

  /// Waits if `retire` still holds anything, and lets go of it.
  void release_retired();

  [[nodiscard]] sycl::queue& native() { return queue_; }
  [[nodiscard]] IndexFault* fault() const { return fault_.get(); }

  /// Device memory outside the pool, for state that lasts as long as the device.
  [[nodiscard]] std::byte* state() const { return state_.get(); }

 private:
  static constexpr std::size_t kCommandsPerMilestone = 512;

  struct AsyncErrors {
    std::mutex mutex;
    std::exception_ptr first;
  };

  void note_check(const sycl::event& event);
  void pass_milestone(const sycl::event& event);
  void raise_pending();
  std::vector<std::shared_ptr<void>> take_retired();

  std::shared_ptr<AsyncErrors> errors_;  // shared, since SYCL may call the handler late
  sycl::queue queue_;
  UsmPointer<IndexFault> fault_;
  UsmPointer<std::byte> state_;
  /// Commands whose submission has begun, has ended, and that the host has waited for.
  std::atomic<std::size_t> started_ = 0;
  std::atomic<std::size_t> queued_ = 0;
  std::atomic<std::size_t> finished_ = 0;
  std::mutex retired_mutex_;
  std::vector<std::shared_ptr<void>> retired_;
  std::mutex milestone_mutex_;
  sycl::event milestone_;
  std::mutex check_mutex_;
  std::optional<sycl::event> last_check_;
};

/// Every wait for a queue or an event goes through here. CUDA reports a kernel's fault from the
/// wait itself, and not through the queue's handler.
void wait_for_device(const std::function<void()>& wait);

}  // namespace pyneedle
