#include "runtime/queue.hpp"

#include <sys/mman.h>

#include <cmath>
#include <utility>

#include "base/errors.hpp"
#include "base/host_hooks.hpp"

namespace pyneedle {
namespace {

// The widest alignment that every OpenCL device grants, and enough for any vector load.
constexpr std::size_t kDriverAlignment = 128;

sycl::usm::alloc to_sycl(UsmKind kind) {
  if (kind == UsmKind::host) return sycl::usm::alloc::host;
  return kind == UsmKind::shared ? sycl::usm::alloc::shared : sycl::usm::alloc::device;
}

/// On a CPU, huge pages spare strided kernels most TLB misses. It is advice, and may be refused.
void prefer_huge_pages(void* memory, std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, memory, bytes) != nullptr) {
    madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

[[noreturn]] void raise_failed_work(const std::exception& cause) {
  fail<DeviceError>("queued work failed on the device: ", cause.what());
}

[[noreturn]] void raise_fault(const IndexFault& fault) {
  const bool is_label = fault.kind == IndexFault::Kind::label;
  const char* const what = is_label ? "label " : "index ";
  const char* const when = " (found by a kernel queued before this call)";
  if (!fault.is_whole && std::isfinite(fault.inexact_value) &&
      std::abs(fault.inexact_value) >= kFloat32Integers) {
    fail<IndexError>(what, fault.inexact_value, " at position ", fault.position,
                     " is too large for a float to hold exactly: pass integers", when);
  }
  fail<IndexError>(what, fault.is_whole ? concat(fault.value) : concat(fault.inexact_value),
                   " at position ", fault.position,
                   fault.is_whole ? " is out of range for " : " is not a whole number below ",
                   fault.bound, is_label ? " classes" : " entries", when);
}

}  // namespace

void wait_for_device(const std::function<void()>& wait) {
  try {
    blocking(wait);
  } catch (const sycl::exception& cause) {
    raise_failed_work(cause);
  }
}

Queue::Queue(const sycl::device& device)
    : errors_(std::make_shared<AsyncErrors>()),
      queue_(
          device,
          [errors = errors_](const sycl::exception_list& list) {
            const std::scoped_lock lock(errors->mutex);
            if (!errors->first && list.size() > 0) errors->first = *list.begin();
          },
          sycl::property::queue::in_order{}),
      fault_(sycl::malloc_host<IndexFault>(1, queue_), {queue_.get_context()}),
      state_(sycl::malloc_device<std::byte>(kStateBytes, queue_), {queue_.get_context()}) {
  if (!fault_ || !state_) {
    fail<DeviceError>("the driver of ", device.get_info<sycl::info::device::name>(),
                      " refused its first USM allocation");
  }
  *fault_ = {};
}

std::byte* Queue::allocate(std::size_t bytes, UsmKind kind) {
  void* memory = sycl::aligned_alloc(kDriverAlignment, bytes, queue_, to_sycl(kind));
  // After a kernel's fault CUDA refuses everything, and only a wait says that it is not for want
  // of memory.
  if (memory == nullptr) wait();
  if (memory != nullptr && queue_.get_device().is_cpu()) prefer_huge_pages(memory, bytes);
  return static_cast<std::byte*>(memory);
}

void Queue::release(std::byte* memory) {
  wait_for_device([&] { sycl::free(memory, queue_); });  // CUDA's waits for the device
}

void Queue::wait() {
  const std::size_t queued = queued_;
  wait_for_device([&] { queue_.wait(); });
  finished_ = queued;
}

void Queue::fill(std::span<std::byte> memory, std::byte value) {
  // Destructors call this, so it must neither wait, as `submit` may, nor throw.
  try {
    queue_.memset(memory.data(), static_cast<int>(value), memory.size());
  } catch (const sycl::exception&) {
    const std::scoped_lock lock(errors_->mutex);
    if (!errors_->first) errors_->first = std::current_exception();
  }
}

void Queue::read(const std::byte* memory, std::span<std::byte> to) {
  wait_for_device([&] { queue_.memcpy(to.data(), memory, to.size()).wait(); });
}

void Queue::synchronize() {
  const auto owners = take_retired();
  const std::size_t queued = queued_;
  wait_for_device([&] { queue_.wait_and_throw(); });
  finished_ = queued;
  raise_pending();
}

void Queue::note_check(const sycl::event& event) {
  const std::scoped_lock lock(check_mutex_);
  last_check_ = event;
}

void Queue::await_checks() {
  std::unique_lock lock(check_mutex_);
  std::optional<sycl::event> check = last_check_;
  lock.unlock();
  if (!check) return;
  wait_for_device([&] { check->wait(); });
  if (fault_->kind != IndexFault::Kind::none) synchronize();
  lock.lock();
  if (last_check_ == check) last_check_.reset();
}

void Queue::follow(sycl::queue& other) {
  if (other != queue_) PYNEEDLE_FOLLOW_QUEUE(queue_, other);
}

void Queue::retire(std::shared_ptr<void> owner) {
  if (finished_ == queued_) return;
  const std::scoped_lock lock(retired_mutex_);
  retired_.push_back(std::move(owner));
}

void Queue::release_retired() {
  if (const auto owners = take_retired(); !owners.empty()) wait();
}

std::vector<std::shared_ptr<void>> Queue::take_retired() {
  const std::scoped_lock lock(retired_mutex_);
  return std::exchange(retired_, {});
}

void Queue::raise_pending() {
  std::unique_lock lock(errors_->mutex);
  if (const std::exception_ptr error = std::exchange(errors_->first, nullptr)) {
    lock.unlock();
    try {
      std::rethrow_exception(error);
    } catch (const std::exception& cause) {
      raise_failed_work(cause);
    }
  }
  if (fault_->kind != IndexFault::Kind::none) raise_fault(std::exchange(*fault_, {}));
}

void Queue::pass_milestone(const sycl::event& event) {
  std::unique_lock lock(milestone_mutex_);
  sycl::event previous = std::exchange(milestone_, event);
  lock.unlock();
  wait_for_device([&] { previous.wait(); });
}

}  // namespace pyneedle
