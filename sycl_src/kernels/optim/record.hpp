#pragma once

#include "kernels/common/mixed.hpp"
#include "kernels/optim/int8_code.hpp"
#include "kernels/optim/optim.hpp"
#include "launch/submission.hpp"

namespace pyneedle::optim {

template <typename Stored>
struct FloatSlot {
  /// Tasks begin at a multiple of this: whole cache lines.
  static constexpr int64_t kGrain = 64;

  Stored* parameter;
  const Stored* gradient;
  Stored* first_moment;
  Stored* second_moment;
  int64_t* steps;
  int64_t size;

  static FloatSlot of(const Submission& submission, int at) {
    return {submission.data<Stored>(at),      submission.data<Stored>(at + 1),
            submission.data<Stored>(at + 2),  submission.data<Stored>(at + 3),
            submission.data<int64_t>(at + 4), submission.array(at).size()};
  }
};

template <typename Stored>
struct Int8Slot {
  static constexpr int64_t kGrain = kMomentBlock;

  Stored* parameter;
  const Stored* gradient;
  std::uint8_t* first_moment;
  std::uint8_t* second_moment;
  int64_t* steps;
  BlockScales* scales;
  int64_t size;

  static Int8Slot of(const Submission& submission, int at) {
    return {submission.data<Stored>(at),
            submission.data<Stored>(at + 1),
            submission.data<std::uint8_t>(at + 2),
            submission.data<std::uint8_t>(at + 3),
            submission.data<int64_t>(at + 4),
            submission.data<BlockScales>(at + 5),
            submission.array(at).size()};
  }
};

inline int operands_per_slot(const Submission& submission) {
  return submission.record().kernel->roles.group_size;
}

/// How a launch's slots lie in memory, if all their arrays are of T.
template <typename T>
struct PlainSlots {
  using Real = T;
  using Stored = T;

  static PlainSlots of(const Submission& /*submission*/) { return {}; }

  static PYNEEDLE_INLINE T* parameter(const auto& slot) { return slot.parameter; }
  static PYNEEDLE_INLINE const T* gradient(const auto& slot) { return slot.gradient; }
  static PYNEEDLE_INLINE T* moment(T* stored) { return stored; }
};

/// The same for 16-bit parameters. A slot has no room for dtypes, so all slots share them.
struct MixedSlots {
  using Real = float;
  using Stored = std::byte;

  DType of_parameters;
  DType of_moments;

  static MixedSlots of(const Submission& submission) {
    MixedSlots slots{submission.array(1).dtype(), DType::float32};
    const int operands = static_cast<int>(submission.record().operands.size());
    for (int at = 3; at < operands; at += operands_per_slot(submission)) {
      if (submission.array(at)) slots.of_moments = submission.array(at).dtype();
    }
    return slots;
  }

  [[nodiscard]] PYNEEDLE_INLINE MixedOut parameter(const auto& slot) const {
    return {slot.parameter, of_parameters};
  }
  [[nodiscard]] PYNEEDLE_INLINE MixedIn gradient(const auto& slot) const {
    return {slot.gradient, of_parameters};
  }
  [[nodiscard]] PYNEEDLE_INLINE MixedOut moment(Stored* stored) const {
    return {stored, of_moments};
  }
};

/// Calls `visit(table)` for each full or last Table, which holds as many slots as fit a kernel's
/// arguments, so that a step needs no table in device memory.
template <typename Table, typename Visit>
void for_each_table(const Submission& submission, const Visit& visit) {
  const int operands = static_cast<int>(submission.record().operands.size());
  for (int at = 1; at < operands;) {
    Table table{};
    for (; at < operands && table.count < Table::kCapacity; at += operands_per_slot(submission)) {
      table.add(Table::Slot::of(submission, at));
    }
    visit(table);
  }
}

}  // namespace pyneedle::optim
