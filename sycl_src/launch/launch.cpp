#include "launch/launch.hpp"

#include <atomic>
#include <utility>

#include "launch/submission.hpp"

namespace pyneedle {
namespace {

thread_local Recording* innermost_recording = nullptr;

// Within every back end's limit on one grid axis.
std::atomic<int64_t> work_group_cap = 65535;

const Kernel kHostStep{"host_step", [](const Submission& submission) {
                         submission.queue().synchronize();
                         submission.record().host_step();
                       }};

void require_one_device(const Launch& record) {
  const Device& device = record.device();
  for (const Operand& operand : record.operands) {
    if (operand.array && &operand.array.device() != &device) {
      fail(record.kernel->name, " got tensors on ", device.info().id(), " and ",
           operand.array.device().info().id(), ": move one with .to(device)");
    }
  }
}

void bump_written_versions(const Launch& record) {
  for (const Operand& operand : record.operands) {
    if (operand.array && operand.access != Access::read) operand.array.buffer()->bump_version();
  }
}

Allocation find_scratch(Pool& pool, const Scratch& need) {
  if (need.preferred > need.least) {
    if (auto scratch = pool.try_allocate(need.preferred)) return std::move(*scratch);
  }
  return pool.allocate(need.least);
}

}  // namespace

void launch(Launch record) {
  require_one_device(record);
  if (innermost_recording == nullptr) {
    submit(record);
    return;
  }
  bump_written_versions(record);
  innermost_recording->launches.push_back(std::move(record));
}

void submit(const Launch& record) {
  Device& device = record.device();
  for (const Operand& operand : record.operands) {
    if (operand.array) operand.array.buffer()->back();
  }
  // Given back on return, with the kernel in flight: the queue orders its next user after it.
  const Allocation scratch = find_scratch(device.pool(), record.scratch);
  try {
    record.kernel->submit(Submission(record, {scratch.data(), scratch.bytes()}));
  } catch (const sycl::exception& error) {
    fail<DeviceError>(record.kernel->name, " failed on ", device.info().id(), ": ", error.what());
  }
  bump_written_versions(record);
}

void launch_host_step(std::vector<Operand> operands, std::function<void()> step) {
  if (operands.empty() || !operands.front().array) fail("a host step needs an operand");
  launch({.kernel = &kHostStep,
          .operands = std::move(operands),
          .repeatable = false,
          .host_step = std::move(step)});
}

Recording::Recording() : outer_(std::exchange(innermost_recording, this)) {}
Recording::~Recording() { innermost_recording = outer_; }
Recording* Recording::current() { return innermost_recording; }

int64_t set_max_work_groups(int64_t count) {
  if (count < 1) fail("a launch needs at least one work-group, not ", count);
  return work_group_cap.exchange(count);
}

int64_t max_work_groups() { return work_group_cap; }

}  // namespace pyneedle
