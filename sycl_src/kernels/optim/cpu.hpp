#pragma once

#include "kernels/common/lanes.hpp"
#include "kernels/optim/record.hpp"

namespace pyneedle::optim {

template <typename Stored>
struct TaskTable {
  static constexpr int kCapacity = 48;
  static constexpr int64_t kTaskElements = 32768;

  Slot<Stored> slots[kCapacity];
  /// Tasks share out the slots' elements, laid end to end and padded to whole cache lines.
  int64_t starts[kCapacity + 1];
  int count;

  void add(const Slot<Stored>& slot) {
    slots[count] = slot;
    starts[count + 1] = starts[count] + round_up(slot.size, 64);
    ++count;
  }

  [[nodiscard]] int64_t tasks() const { return ceil_div(starts[count], kTaskElements); }

  /// Calls `visit(slot, begin, end)` for each slot's part in `task`.
  template <typename Visit>
  PYNEEDLE_INLINE void for_each_part(int64_t task, const Visit& visit) const {
    const int64_t first = task * kTaskElements;
#pragma nounroll
    for (int i = 0; i < count && starts[i] < first + kTaskElements; ++i) {
      const int64_t begin = larger(first - starts[i], 0);
      const int64_t end = smaller(first + kTaskElements - starts[i], slots[i].size);
      if (begin < end) visit(slots[i], begin, end);
    }
  }
};

template <typename Rule>
void step_on_cpu(const Submission& submission, const Rule& rule) {
  using Stored = typename Rule::Stored;
  using Access = simd::LineAccess<simd::kLanes<typename Rule::T>>;
  for_each_table<Stored, TaskTable<Stored>>(submission, [&](const TaskTable<Stored>& table) {
    if constexpr (Rule::kCountsSteps) {
      submission.for_each_task(1, [=](int64_t /*task*/) {
        for (int i = 0; i < table.count; ++i) ++*table.slots[i].steps;
      });
    }
    submission.for_each_task(table.tasks(), [=](int64_t task) {
      table.for_each_part(task, [&](const Slot<Stored> slot, int64_t begin, int64_t end) {
        const auto factors = rule.factors(slot);
#pragma nounroll
        for (int64_t at = begin; at < end; at += Access::kLanes) {
          rule.update(slot, factors, Access(), at, end - at);
        }
      });
    });
  });
}

}  // namespace pyneedle::optim
