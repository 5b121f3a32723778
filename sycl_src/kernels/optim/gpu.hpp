#pragma once

#include "kernels/common/lanes.hpp"
#include "kernels/optim/formulas.hpp"
#include "kernels/optim/record.hpp"

namespace pyneedle::optim {

inline constexpr int64_t kTeamElements = 4096;

/// Each team's task is a part of one slot.
template <typename SlotType, int Capacity>
struct TeamTable {
  using Slot = SlotType;
  static constexpr int kCapacity = Capacity;

  struct Part {
    Slot slot;
    int64_t begin;
  };

  Slot slots[kCapacity];
  /// The first task after each slot's. 32 bits reach 2**44 elements.
  std::uint32_t ends[kCapacity];
  int count;

  void add(const Slot& slot) {
    // An empty slot still counts its steps.
    ends[count] = tasks() + larger(ceil_div(slot.size, kTeamElements), 1);
    slots[count++] = slot;
  }

  [[nodiscard]] int64_t tasks() const { return count == 0 ? 0 : ends[count - 1]; }

  static PYNEEDLE_INLINE bool is_split(const Slot& slot) { return slot.size > kTeamElements; }

  // These two search with constant indices: any other would copy the table to the stack.
  [[nodiscard]] PYNEEDLE_INLINE Part part(int64_t task) const {
    Slot slot{};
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
    return {slot, (task - first) * kTeamElements};
  }

  [[nodiscard]] PYNEEDLE_INLINE Slot slot(int index) const {
    Slot found{};
    unrolled_while<kCapacity>([&](auto i) PYNEEDLE_INLINE_LAMBDA {
      if (i == index) found = slots[i];
      return true;
    });
    return found;
  }
};

template <typename Rule>
inline constexpr bool kHasInt8Moments =
    std::is_same_v<typename Rule::Slot, Int8Slot<typename Rule::Stored>>;

template <typename Rule, int Capacity>
struct TeamStep {
  using Slot = typename Rule::Slot;
  using Table = TeamTable<Slot, Capacity>;
  using Access = simd::ChunkAccess<simd::kChunk<typename Rule::T>>;

  /// What one member works out for the whole team.
  struct Job {
    typename Table::Part part;
    typename Rule::Factors factors;
  };

  /// For 8-bit moments, a span from each member follows the job.
  using MemberSpan = Span<std::uint32_t>;
  static constexpr int64_t kLocalBytes =
      sizeof(Job) + (kHasInt8Moments<Rule> ? kTeamSize * sizeof(MemberSpan) : 0);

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
    const Slot& slot = job.part.slot;
    const Access access{simd::is_aligned(slot.parameter) && simd::is_aligned(slot.gradient) &&
                        simd::is_aligned(slot.first_moment) &&
                        simd::is_aligned(slot.second_moment)};
    const int64_t end = smaller(job.part.begin + kTeamElements, slot.size);
    if constexpr (kHasInt8Moments<Rule>) {
      step_blocks(team, job, access, end, reinterpret_cast<MemberSpan*>(shared + 1));
    } else {
#pragma nounroll
      for (int64_t at = job.part.begin + (team.member() * Access::kLanes); at < end;
           at += kTeamSize * Access::kLanes) {
        rule.update(slot, job.factors, access, at, end - at);
      }
    }
  }

  /// A few neighbouring members share each block, and hold its moments in registers.
  PYNEEDLE_INLINE void step_blocks(const Team<kTeamSize>& team, const Job& job, Access access,
                                   int64_t end, MemberSpan* spans) const {
    constexpr int kLanes = Access::kLanes;
    constexpr int kSharers = kTeamSize * kMomentBlock / kTeamElements;
    constexpr int kChunks = kMomentBlock / (kSharers * kLanes);
    const Slot& slot = job.part.slot;
    const int place = team.member() % kSharers;
    const int64_t block = (job.part.begin / kMomentBlock) + (team.member() / kSharers);
    const int64_t first = (block * kMomentBlock) + (place * kLanes);

    const BlockCode old_code = BlockCode::of(first < end ? slot.scales[block] : BlockScales{});
    Unrounded<kLanes> moments[kChunks];
    auto own = Span<Words<kLanes>>::none();
    PYNEEDLE_UNROLL_ON_GPU
    for (int i = 0; i < kChunks; ++i) {
      const int64_t at = first + (i * kSharers * kLanes);
      simd::Vec<typename Rule::T, kLanes> m;
      simd::Vec<typename Rule::T, kLanes> v;
      rule.load(slot, old_code, access, at, end - at, m, v);
      const auto root = rule.adam.advance(slot, job.factors.adam, access, at, end - at, m, v);
      moments[i] = Unrounded<kLanes>::template of<typename Rule::T>(m, root);
      own.join(span_of(moments[i]));
    }
    spans[team.member()] = joined_lanes<kLanes>(own);
    team.barrier();

    auto span = MemberSpan::none();
    PYNEEDLE_UNROLL_ON_GPU
    for (int i = 0; i < kSharers; ++i) span.join(spans[team.member() - place + i]);
    const BlockCode code = BlockCode::covering(span);
    if (place == 0 && first < end) slot.scales[block] = code.scales();
    PYNEEDLE_UNROLL_ON_GPU
    for (int i = 0; i < kChunks; ++i) {
      const int64_t at = first + (i * kSharers * kLanes);
      rule.store(slot, job.factors, code, moments[i], access, at, end - at);
    }
  }
};

template <typename Step, typename Rule>
void step_in_tables(const Submission& submission, const Rule& rule) {
  using Table = typename Step::Table;
  for_each_table<Table>(submission, [&](const Table& table) {
    if constexpr (Rule::kCountsSteps) {
      // A count that several teams read goes up before them; any other, in its slot's only team.
      if (table.tasks() > table.count) {
        submission.for_each_item(table.count, [table](int64_t index) {
          const auto slot = table.slot(static_cast<int>(index));
          if (Table::is_split(slot)) ++*slot.steps;
        });
      }
    }
    submission.for_each_team<std::byte>(table.tasks(), Step::kLocalBytes, Step{table, rule});
  });
}

template <typename Rule>
void step_on_gpu(const Submission& submission, const Rule& rule) {
  using For4096Bytes = TeamStep<Rule, 72>;  // CUDA's limit on a kernel's arguments
  using For2048Bytes = TeamStep<Rule, kHasInt8Moments<Rule> ? 30 : 36>;  // that of Intel's GPUs
  // 16-bit parameters are too rare to be worth a second kernel, and 8-bit moments are for tensors
  // so large that launches do not count.
  if constexpr (std::is_floating_point_v<typename Rule::Stored> && !kHasInt8Moments<Rule>) {
    if (submission.takes_arguments_of<For4096Bytes>()) {
      return step_in_tables<For4096Bytes>(submission, rule);
    }
  }
  step_in_tables<For2048Bytes>(submission, rule);
}

}  // namespace pyneedle::optim
