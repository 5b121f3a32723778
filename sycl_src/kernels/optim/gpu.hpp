#pragma once

#include "kernels/common/lanes.hpp"
#include "kernels/optim/record.hpp"

namespace pyneedle::optim {

/// Each team's task is a part of one slot.
template <typename Stored, int Capacity>
struct TeamTable {
  static constexpr int kCapacity = Capacity;
  static constexpr int64_t kTaskElements = 4096;

  struct Part {
    Slot<Stored> slot;
    int64_t begin;
  };

  Slot<Stored> slots[kCapacity];
  /// The first task after each slot's. 32 bits reach 2**44 elements.
  std::uint32_t ends[kCapacity];
  int count;

  void add(const Slot<Stored>& slot) {
    // An empty slot still counts its steps.
    ends[count] = tasks() + larger(ceil_div(slot.size, kTaskElements), 1);
    slots[count++] = slot;
  }

  [[nodiscard]] int64_t tasks() const { return count == 0 ? 0 : ends[count - 1]; }

  static PYNEEDLE_INLINE bool is_split(const Slot<Stored>& slot) {
    return slot.size > kTaskElements;
  }

  // These two search with constant indices: any other would copy the table to the stack.
  [[nodiscard]] PYNEEDLE_INLINE Part part(int64_t task) const {
    Slot<Stored> slot{};
    std::uint32_t first = 0;
    unrolled_while<kCapacity>([&](auto i) PYNEEDLE_INLINE_LAMBDA {
      const bool is_later = static_cast<std::uint32_t>(task) >= ends[i];
      if (is_later) {
        first = ends[i];
      } else {
        slot = slots[i];
      }
      return is_later;
    });
    return {slot, (task - first) * kTaskElements};
  }

  [[nodiscard]] PYNEEDLE_INLINE Slot<Stored> slot(int index) const {
    Slot<Stored> found{};
    unrolled_while<kCapacity>([&](auto i) PYNEEDLE_INLINE_LAMBDA {
      if (i == index) found = slots[i];
      return true;
    });
    return found;
  }
};

template <typename Rule, int Capacity>
struct TeamStep {
  using Stored = typename Rule::Stored;
  using Table = TeamTable<Stored, Capacity>;
  using Access = simd::ChunkAccess<simd::kChunk<typename Rule::T>>;

  /// What one member works out for the whole team.
  struct Job {
    typename Table::Part part;
    typename Rule::Factors factors;
  };

  Table table;
  Rule rule;

  PYNEEDLE_INLINE void operator()(const Team<kTeamSize>& team, int64_t task,
                                  std::byte* local) const {
    Job* shared = reinterpret_cast<Job*>(local);
    if (team.member() == 0) {
      const auto part = table.part(task);
      if (Rule::kCountsSteps && !Table::is_split(part.slot)) ++*part.slot.steps;
      *shared = {part, rule.factors(part.slot)};
    }
    team.barrier();
    const Job job = *shared;
    const Slot<Stored>& slot = job.part.slot;
    const Access access{simd::is_aligned(slot.parameter) && simd::is_aligned(slot.gradient) &&
                        simd::is_aligned(slot.first_moment) &&
                        simd::is_aligned(slot.second_moment)};
    const int64_t end = smaller(job.part.begin + Table::kTaskElements, slot.size);
#pragma nounroll
    for (int64_t at = job.part.begin + (team.member() * Access::kLanes); at < end;
         at += kTeamSize * Access::kLanes) {
      rule.update(slot, job.factors, access, at, end - at);
    }
  }
};

template <typename Step, typename Rule>
void step_in_tables(const Submission& submission, const Rule& rule) {
  using Table = typename Step::Table;
  for_each_table<typename Rule::Stored, Table>(submission, [&](const Table& table) {
    if constexpr (Rule::kCountsSteps) {
      // A count that several teams read goes up before them; any other, in its slot's only team.
      if (table.tasks() > table.count) {
        submission.for_each_item(table.count, [table](int64_t index) {
          const auto slot = table.slot(static_cast<int>(index));
          if (Table::is_split(slot)) ++*slot.steps;
        });
      }
    }
    submission.for_each_team<std::byte>(table.tasks(), sizeof(typename Step::Job),
                                        Step{table, rule});
  });
}

template <typename Rule>
void step_on_gpu(const Submission& submission, const Rule& rule) {
  using For4096Bytes = TeamStep<Rule, 72>;  // CUDA's limit on a kernel's arguments
  using For2048Bytes = TeamStep<Rule, 36>;  // that of Intel's GPUs
  // 16-bit parameters are too rare to be worth a second kernel.
  if constexpr (std::is_floating_point_v<typename Rule::Stored>) {
    if (submission.takes_arguments_of<For4096Bytes>()) {
      return step_in_tables<For4096Bytes>(submission, rule);
    }
  }
  step_in_tables<For2048Bytes>(submission, rule);
}

}  // namespace pyneedle::optim
