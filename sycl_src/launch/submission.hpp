#pragma once

#include <span>
#include <sycl/sycl.hpp>

#include "launch/launch.hpp"
#include "runtime/queue.hpp"

namespace pyneedle {

/// A launch record at the moment it is queued: the only place where pointers can be had.
class Submission {
 public:
  Submission(const Launch& record, std::span<std::byte> scratch)
      : record_(record), scratch_(scratch) {}

  [[nodiscard]] const Launch& record() const { return record_; }
  [[nodiscard]] const DeviceInfo& info() const { return record_.device().info(); }
  [[nodiscard]] Queue& queue() const { return record_.device().queue(); }
  [[nodiscard]] const Array& array(int operand) const { return record_.operands[operand].array; }

  template <typename T>
  [[nodiscard]] const T& params() const {
    return record_.params.as<T>();
  }

  /// Null for an absent operand.
  template <typename T>
  [[nodiscard]] T* data(int operand) const {
    if (operand == Epilogue::kNone || !array(operand)) return nullptr;
    return reinterpret_cast<T*>(array(operand).data());
  }

  template <typename T>
  [[nodiscard]] std::span<T> scratch() const {
    return {reinterpret_cast<T*>(scratch_.data()), scratch_.size() / sizeof(T)};
  }

  /// Queues `body(task)` for each task in [0, tasks): one work-item each, on a flat, capped grid.
  template <typename Body>
  void for_each_task(int64_t tasks, const Body& body) const {
    if (tasks == 0) return;
    queue().submit([&](sycl::handler& handler) {
      handler.parallel_for(grid(tasks), [=](sycl::nd_item<1> item) {
        for (int64_t task = first_task(item); task < tasks; task += task_step(item)) body(task);
      });
    });
  }

  /// The same for `body(task, T* workspace)`, with `elements` of local memory for each task.
  template <typename T, typename Body>
  void for_each_task_with_workspace(int64_t tasks, int64_t elements, const Body& body) const {
    if (tasks == 0) return;
    struct alignas(64) CacheLine {
      T values[64 / sizeof(T)];
    };
    queue().submit([&](sycl::handler& handler) {
      const sycl::local_accessor<CacheLine> local(ceil_div(elements * sizeof(T), sizeof(CacheLine)),
                                                  handler);
      handler.parallel_for(grid(tasks), [=](sycl::nd_item<1> item) {
        T* workspace = local[0].values;
        for (int64_t task = first_task(item); task < tasks; task += task_step(item)) {
          body(task, workspace);
        }
      });
    });
  }

 private:
  static sycl::nd_range<1> grid(int64_t tasks) {
    return {static_cast<std::size_t>(smaller(tasks, max_work_groups())), 1};
  }
  static int64_t first_task(const sycl::nd_item<1>& item) {
    return static_cast<int64_t>(item.get_group(0));
  }
  static int64_t task_step(const sycl::nd_item<1>& item) {
    return static_cast<int64_t>(item.get_group_range(0));
  }

  const Launch& record_;
  std::span<std::byte> scratch_;
};

}  // namespace pyneedle
