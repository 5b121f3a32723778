#include "launch/launch.hpp"

#include <atomic>
#include <utility>

#include "launch/profile.hpp"
#include "launch/recording.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

// Those of nested calls of `listen` are chained.
thread_local const std::function<void(const Launch&)>* current_listener = nullptr;

// Within every back end's limit on one grid axis.
std::atomic<int64_t> work_group_cap = 65535;

void run_host_step(const Submission& submission) {
  const Launch& record = submission.record();
  submission.queue().synchronize();
  for (const Operand& operand : record.operands) operand.array.buffer()->note_computed();
  record.host_step(record.operands);
}

const Kernel kHostStep{
    .name = "host_step", .submit = run_host_step, .effects = {.runs_on_host = true}};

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
    if (is_written(operand)) operand.array.buffer()->bump_version();
  }
}

Allocation find_scratch(Pool& pool, const Launch& record) {
  const Scratch& need = record.scratch;
  if (need.most() == 0) return {};
  const Label label{.is_scratch = true, .kernel = record.kernel->name};
  if (need.preferred > need.least) {
    if (auto scratch = pool.try_allocate(need.preferred, UsmKind::device, label, record.origin)) {
      return std::move(*scratch);
    }
  }
  return pool.allocate(need.least, UsmKind::device, label, record.origin);
}

void submit_and_time(const Submission& submission) {
  submission.queue().wait();
  const auto start = Profile::Clock::now();
  submission.record().kernel->submit(submission);
  submission.queue().wait();
  Profile::note(submission.record(), start, Profile::Clock::now());
}

void back_operands(const Launch& record) {
  for (const Operand& operand : record.operands) {
    if (!operand.array) continue;
    operand.array.buffer()->back();
    if (operand.access != Access::read) operand.array.buffer()->note_writer(record.kernel->name);
  }
}

void run_kernel(const Launch& record, std::span<std::byte> scratch) {
  try {
    const Submission submission(record, scratch);
    if (Profile::any_running()) {
      submit_and_time(submission);
    } else {
      record.kernel->submit(submission);
    }
  } catch (const sycl::exception& error) {
    fail<DeviceError>(record.kernel->name, " failed on ", record.device().info().id(), ": ",
                      error.what());
  }
  bump_written_versions(record);
}

std::string describe(const Allocation& allocation) {
  const Label label = allocation.label();
  const Dims shape = Dims::of(label.shape());
  return concat("an allocation of ", allocation.bytes(), " bytes",
                label.dtype.empty() ? "" : concat(", ", label.dtype, " ", shape),
                label.kernel.empty() ? "" : concat(", first written by ", label.kernel));
}

/// Looks at every guard before it throws, so that no damage is blamed on a later kernel.
void check_guards(const Launch& record, const Allocation& scratch) {
  std::string damage;
  const auto check = [&](const Allocation& allocation, const std::string& name) {
    const auto offset = allocation.find_overrun();
    if (!offset) return;
    damage +=
        concat(damage.empty() ? "" : "; and ", *offset < 0 ? "before the start" : "past the end",
               " of its ", name, ", at byte ", *offset, " of ", describe(allocation));
  };
  for (std::size_t i = 0; i < record.operands.size(); ++i) {
    const Array& array = record.operands[i].array;
    if (array) check(array.buffer()->allocation(), concat("operand ", i));
  }
  check(scratch, "scratch");
  if (!damage.empty()) fail<DeviceError>("kernel ", record.kernel->name, " wrote ", damage);
}

}  // namespace

void require_usable(const Operand& operand) {
  if (!operand.array) return;
  const Buffer& buffer = *operand.array.buffer();
  if (buffer.is_pending() && !buffer.awaits(Recording::current())) {
    fail<RecordingError>(
        "this tensor has no values: it was made inside a captured step that failed, was only "
        "prepared, or has not run yet; or by nn.skip_init, and load_state_dict has not filled it");
  }
  if (is_written(operand) && buffer.is_read_only()) {
    fail("cannot write to a tensor that another library lent as read-only: clone() it first");
  }
}

void launch(Launch record) {
  require_one_device(record);
  std::ranges::for_each(record.operands, require_usable);
  if (current_listener != nullptr) (*current_listener)(record);
  Recording* recording = Recording::current();
  if (recording == nullptr) {
    submit(record);
    return;
  }
  if (recording->keeps_origins && record.scratch.most() > 0) {
    record.origin = host_hooks().locate_allocation();
  }
  bump_written_versions(recording->launches.emplace_back(std::move(record)));
}

void submit(const Launch& record) {
  back_operands(record);
  // Given back on return, with the kernel in flight: the queue orders its next user after it.
  Pool& pool = record.device().pool();
  const Allocation scratch = find_scratch(pool, record);
  run_kernel(record, {scratch.data(), scratch.bytes()});
  if (pool.has_guards()) check_guards(record, scratch);
}

void submit(const Launch& record, std::span<std::byte> scratch) {
  back_operands(record);
  run_kernel(record, scratch);
}

void await_checks(Device& device) {
  if (Recording* recording = Recording::current()) {
    recording->awaits_checks = true;
  } else {
    device.queue().await_checks();
  }
}

void launch_host_step(std::vector<Operand> operands, HostStep step) {
  if (operands.empty() || !operands.front().array) fail("a host step needs an operand");
  launch({.kernel = &kHostStep,
          .operands = std::move(operands),
          .repeatable = false,
          .host_step = std::move(step)});
}

void Recording::discard() {
  for (const Launch& record : std::exchange(launches, {})) {
    for (const Operand& operand : record.operands) {
      if (!is_written(operand)) continue;
      operand.array.buffer()->set_version(operand.array.buffer()->version() - 1);
    }
  }
}

void unrecorded(const std::function<void()>& work) {
  const Setting<Deferral*> paused(Deferral::innermost(), nullptr);
  work();
}

void listen(const std::function<void(const Launch&)>& listener, const std::function<void()>& work) {
  const std::function<void(const Launch&)> all = [&,
                                                  outer = current_listener](const Launch& record) {
    if (outer != nullptr) (*outer)(record);
    listener(record);
  };
  const Setting listening(current_listener, &all);
  work();
}

bool has_listener() { return current_listener != nullptr; }

int64_t set_max_work_groups(int64_t count) {
  if (count < 1) fail("a launch needs at least one work-group, not ", count);
  return work_group_cap.exchange(count);
}

int64_t max_work_groups() { return work_group_cap; }

}  // namespace pyneedle
