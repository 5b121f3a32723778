#pragma once

#include "kernels/common/lanes.hpp"
#include "kernels/common/prefetch.hpp"
#include "kernels/optim/formulas.hpp"
#include "kernels/optim/record.hpp"

namespace pyneedle::optim {

template <typename SlotType>
struct TaskTable {
  using Slot = SlotType;
  static constexpr int kCapacity = 48;
  static constexpr int64_t kTaskElements = 32768;

  Slot slots[kCapacity];
  /// Tasks share out the slots' elements, laid end to end and each padded to its grain.
  int64_t starts[kCapacity + 1];
  int count;

  void add(const Slot& slot) {
    slots[count] = slot;
    starts[count + 1] = starts[count] + round_up(slot.size, Slot::kGrain);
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
PYNEEDLE_INLINE void step_part(const Rule& rule, const typename Rule::Slot& slot, int64_t begin,
                               int64_t end) {
  using Access = simd::LineAccess<simd::kLanes<typename Rule::T>>;
  const auto factors = rule.factors(slot);
#pragma nounroll
  for (int64_t at = begin; at < end; at += Access::kLanes) {
    rule.update(slot, factors, Access(), at, end - at);
  }
}

PYNEEDLE_INLINE const void* address_of(const void* pointer) { return pointer; }
PYNEEDLE_INLINE const void* address_of(MixedIn pointer) { return pointer.data; }

/// `count` is how many elements the block has. Arithmetic bounds this, not memory, and it runs
/// faster in several short loops, whose constants fit AVX2's registers, than in one.
template <typename Rule>
PYNEEDLE_INLINE void step_block(const Rule& rule, const typename Rule::Slot& slot,
                                const typename Rule::Factors& factors, int64_t first,
                                int64_t count) {
  using T = typename Rule::T;
  constexpr int kLanes = simd::kLanes<T>;
  constexpr int kVectors = kMomentBlock / kLanes;
  const simd::LineAccess<kLanes> access;
  const auto for_each_vector = [&](const auto& body) PYNEEDLE_INLINE_LAMBDA {
#pragma nounroll
    for (int64_t i = 0; i * kLanes < count; ++i) {
      body(i, first + (i * kLanes), count == kMomentBlock ? kLanes : count - (i * kLanes));
    }
  };
  BlockScales& scales = slot.scales[first / kMomentBlock];

  const BlockCode old_code = BlockCode::of(scales);
  simd::Vec<T> m[kVectors];
  simd::Vec<T> v[kVectors];
  for_each_vector([&](int64_t i, int64_t at, int64_t left) PYNEEDLE_INLINE_LAMBDA {
    rule.load(slot, old_code, access, at, left, m[i], v[i]);
  });

  simd::Vec<T> roots[kVectors];
  for_each_vector([&](int64_t i, int64_t at, int64_t left) PYNEEDLE_INLINE_LAMBDA {
    simd::Vec<T> first_moment = m[i];
    simd::Vec<T> second_moment = v[i];
    roots[i] = rule.adam.advance(slot, factors.adam, access, at, left, first_moment, second_moment);
    m[i] = first_moment;
  });

  Unrounded<kLanes> moments[kVectors];
  auto span = Span<Words<kLanes>>::none();
  for_each_vector([&](int64_t i, int64_t /*at*/, int64_t /*left*/) PYNEEDLE_INLINE_LAMBDA {
    moments[i] = Unrounded<kLanes>::template of<T>(m[i], roots[i]);
    span.join(span_of(moments[i]));
  });

  const BlockCode code = BlockCode::covering(joined_lanes<kLanes>(span));
  scales = code.scales();
  for_each_vector([&](int64_t i, int64_t at, int64_t left) PYNEEDLE_INLINE_LAMBDA {
    prefetch<Cache::l1>(address_of(rule.adam.slots.parameter(slot) + at + kMomentBlock));
    prefetch<Cache::l1>(address_of(rule.adam.slots.gradient(slot) + at + kMomentBlock));
    rule.store(slot, factors, code, moments[i], access, at, left);
  });
}

template <typename Slots>
PYNEEDLE_INLINE void step_part(const Int8AdamRule<Slots>& rule,
                               const typename Int8AdamRule<Slots>::Slot& slot, int64_t begin,
                               int64_t end) {
  const auto factors = rule.factors(slot);
  int64_t first = begin;
#pragma nounroll
  for (; first + kMomentBlock <= end; first += kMomentBlock) {
    step_block(rule, slot, factors, first, kMomentBlock);
  }
  if (first < end) step_block(rule, slot, factors, first, end - first);
}

template <typename Rule>
void step_on_cpu(const Submission& submission, const Rule& rule) {
  using Slot = typename Rule::Slot;
  for_each_table<TaskTable<Slot>>(submission, [&](const TaskTable<Slot>& table) {
    if constexpr (Rule::kCountsSteps) {
      submission.for_each_task(1, [=](int64_t /*task*/) {
        for (int i = 0; i < table.count; ++i) ++*table.slots[i].steps;
      });
    }
    submission.for_each_task(table.tasks(), [=](int64_t task) {
      table.for_each_part(task, [&](const Slot slot, int64_t begin, int64_t end) {
        step_part(rule, slot, begin, end);
      });
    });
  });
}

}  // namespace pyneedle::optim
