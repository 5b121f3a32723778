#pragma once

#include <span>
#include <sycl/sycl.hpp>

#include "launch/census.hpp"
#include "launch/launch.hpp"
#include "launch/team.hpp"
#include "runtime/queue.hpp"

namespace pyneedle {

/// DPC++'s host pass would compile each kernel's body too, though only a debugger could want it.
/// That takes longer than all the rest of the build.
#if defined(SYCL_IMPLEMENTATION_ONEAPI) && defined(SYCL_LANGUAGE_VERSION) && \
    !defined(__SYCL_DEVICE_ONLY__)
inline constexpr bool kSkipsKernelBodies = true;
#else
inline constexpr bool kSkipsKernelBodies = false;
#endif

/// A launch record at the moment it is queued: the only place where pointers can be had.
class Submission {
 public:
  Submission(const Launch& record, std::span<std::byte> scratch)
      : record_(record), scratch_(scratch) {}

  [[nodiscard]] const Launch& record() const { return record_; }
  [[nodiscard]] const DeviceInfo& info() const { return record_.device().info(); }
  [[nodiscard]] Queue& queue() const { return record_.device().queue(); }
  [[nodiscard]] const Array& array(int operand) const { return record_.array(operand); }

  template <typename T>
  [[nodiscard]] const T& params() const {
    return record_.params.as<T>();
  }

  /// Null for an absent operand.
  template <typename T>
  [[nodiscard]] T* data(int operand) const {
    if (operand == kNoOperand || !array(operand)) return nullptr;
    return reinterpret_cast<T*>(array(operand).data());
  }

  template <typename T>
  [[nodiscard]] std::span<T> scratch() const {
    return {reinterpret_cast<T*>(scratch_.data()), scratch_.size() / sizeof(T)};
  }

  /// Where the kernels that are queued after this call report a bad index.
  [[nodiscard]] IndexFault* fault() const {
    if (!record_.kernel->effects.checks_indices) {
      fail<std::logic_error>(record_.kernel->name, " must declare that it checks indices");
    }
    checks_indices_ = true;
    return queue().fault();
  }

  /// Whether kernels take their GPU schedule: `for_each_item` and `for_each_team`.
  [[nodiscard]] bool on_gpu_schedule() const { return info().schedule == Schedule::gpu; }

  /// Whether the device takes a GPU kernel whose body is this large.
  template <typename Body>
  [[nodiscard]] bool takes_arguments_of() const {
    return kArgumentBytes<Body> <= info().max_argument_bytes;
  }

  /// Queues `body()` on one work-item, under either schedule.
  template <typename Body>
  void once(const Body& body) const {
    enqueue([&](sycl::handler& handler) {
      handler.parallel_for(sycl::nd_range<1>(1, 1), [body](sycl::nd_item<1>) {
        if (!kSkipsKernelBodies) body();
      });
    });
  }

  /// CPU schedule: queues `body(task)` for each task in [0, tasks), on one work-item each.
  template <typename Body>
  void for_each_task(int64_t tasks, const Body& body) const {
    if (tasks == 0) return;
    const sycl::nd_range<1> range = grid(Schedule::cpu, {tasks, 1, 0, kArgumentBytes<Body>});
    enqueue([&](sycl::handler& handler) {
      handler.parallel_for(range, [body, tasks](sycl::nd_item<1> item) {
        if constexpr (!kCompilingForGpu) {
          for (int64_t task = first_task(item); task < tasks; task += task_step(item)) {
            if (!kSkipsKernelBodies) body(task);
          }
        }
      });
    });
  }

  /// The same for `body(task, T* workspace)`, with `elements` of local memory for each task.
  template <typename T, typename Body>
  void for_each_task_with_workspace(int64_t tasks, int64_t elements, const Body& body) const {
    if (tasks == 0) return;
    const int64_t lines = lines_for<T>(elements);
    const sycl::nd_range<1> range =
        grid(Schedule::cpu, {tasks, 1, lines * 64, kArgumentBytes<Body>});
    enqueue([&](sycl::handler& handler) {
      const sycl::local_accessor<CacheLine<T>> local(lines, handler);
      handler.parallel_for(range, [body, tasks, local](sycl::nd_item<1> item) {
        if constexpr (!kCompilingForGpu) {
          T* workspace = local[0].values;
          for (int64_t task = first_task(item); task < tasks; task += task_step(item)) {
            if (!kSkipsKernelBodies) body(task, workspace);
          }
        }
      });
    });
  }

  /// GPU schedule: queues `body(i)` for each i in [0, count), neighbours on neighbouring
  /// work-items.
  template <typename Body>
  void for_each_item(int64_t count, const Body& body) const {
    if (count == 0) return;
    const sycl::nd_range<1> range =
        grid(Schedule::gpu, {ceil_div(count, kTeamSize), kTeamSize, 0, kArgumentBytes<Body>});
    const Items<Body> items{body, count};
    enqueue([&](sycl::handler& handler) {
      handler.parallel_for(range, [items](sycl::nd_item<1> item) {
        const int64_t step = task_step(item) * kTeamSize;
#pragma nounroll
        for (int64_t i = (first_task(item) * kTeamSize) + Team<kTeamSize>(item).member();
             i < items.count; i += step) {
          if (!kSkipsKernelBodies) items.body(i);
        }
      });
    });
  }

  /// GPU schedule: queues `body(team, task, T* local)` on every member of a team for each task.
  /// The team shares `elements` of local memory. `Resident` teams must fit one compute unit.
  template <typename T, int Size = kTeamSize, int Resident = 1, typename Body>
  void for_each_team(int64_t tasks, int64_t elements, const Body& body) const {
    static_assert(Size <= kTeamSize);
    if (tasks == 0) return;
    const int64_t lines = lines_for<T>(elements);
    const sycl::nd_range<1> range =
        grid(Schedule::gpu, {tasks, Size, lines * 64, kArgumentBytes<Body>});
    enqueue([&](sycl::handler& handler) {
      const sycl::local_accessor<CacheLine<T>> local(lines, handler);
      handler.parallel_for(range, [body, tasks, local] PYNEEDLE_LAUNCH_BOUNDS(Size, Resident)(
                                      sycl::nd_item<1> item) PYNEEDLE_INLINE_LAMBDA {
        const Team<Size> team(item);
#pragma nounroll
        for (int64_t task = first_task(item); task < tasks; task += task_step(item)) {
          if (!kSkipsKernelBodies) body(team, task, static_cast<T*>(local[0].values));
          team.barrier();  // the next task writes the same local memory
        }
      });
    });
  }

 private:
  /// At most the body, a count of tasks, and a local accessor's pointer and three ranges.
  template <typename Body>
  static constexpr int64_t kArgumentBytes = round_up(sizeof(Body), 8) + 40;

  template <typename CommandGroup>
  void enqueue(const CommandGroup& commands) const {
    queue().submit(commands, checks_indices_);
  }

  /// A GPU kernel with no accessor must capture exactly one value. The host passes an argument for
  /// each capture, while NVIDIA code takes the whole closure as one.
  template <typename Body>
  struct Items {
    Body body;
    int64_t count;
  };

  template <typename T>
  struct alignas(64) CacheLine {
    T values[64 / sizeof(T)];
  };

  template <typename T>
  static int64_t lines_for(int64_t elements) {
    return larger(ceil_div(elements * static_cast<int64_t>(sizeof(T)), 64), 1);
  }

  /// A flat grid with at most the cap of groups, checked against the device and counted.
  [[nodiscard]] sycl::nd_range<1> grid(Schedule schedule, Geometry geometry) const;

  static int64_t first_task(const sycl::nd_item<1>& item) {
    return static_cast<int64_t>(item.get_group(0));
  }
  static int64_t task_step(const sycl::nd_item<1>& item) {
    return static_cast<int64_t>(item.get_group_range(0));
  }

  const Launch& record_;
  std::span<std::byte> scratch_;
  mutable bool checks_indices_ = false;
};

}  // namespace pyneedle
