#pragma once

#include "kernels/common/mixed.hpp"
#include "kernels/optim/optim.hpp"
#include "launch/submission.hpp"

namespace pyneedle::optim {

template <typename Stored>
struct Slot {
  Stored* parameter;
  const Stored* gradient;
  Stored* first_moment;
  Stored* second_moment;
  int64_t* steps;
  int64_t size;
};

/// How a launch's slots lie in memory, if all their arrays are of T.
template <typename T>
struct PlainSlots {
  using Real = T;
  using Stored = T;

  static PlainSlots of(const Submission& /*submission*/) { return {}; }

  static PYNEEDLE_INLINE T* parameter(const Slot<T>& slot) { return slot.parameter; }
  static PYNEEDLE_INLINE const T* gradient(const Slot<T>& slot) { return slot.gradient; }
  static PYNEEDLE_INLINE T* moment(T* stored) { return stored; }
};

/// The same for 16-bit parameters. A Slot has no room for dtypes, so all slots share them.
struct MixedSlots {
  using Real = float;
  using Stored = std::byte;

  DType of_parameters;
  DType of_moments;

  static MixedSlots of(const Submission& submission) {
    MixedSlots slots{submission.array(1).dtype(), DType::float32};
    const int operands = static_cast<int>(submission.record().operands.size());
    for (int at = 3; at < operands; at += kSlotOperands) {
      if (submission.array(at)) slots.of_moments = submission.array(at).dtype();
    }
    return slots;
  }

  [[nodiscard]] PYNEEDLE_INLINE MixedOut parameter(const Slot<Stored>& slot) const {
    return {slot.parameter, of_parameters};
  }
  [[nodiscard]] PYNEEDLE_INLINE MixedIn gradient(const Slot<Stored>& slot) const {
    return {slot.gradient, of_parameters};
  }
  [[nodiscard]] PYNEEDLE_INLINE MixedOut moment(Stored* stored) const {
    return {stored, of_moments};
  }
};

/// Calls `visit(table)` for each full or last Table, which holds as many slots as fit a kernel's
/// arguments, so that a step needs no table in device memory.
template <typename Stored, typename Table, typename Visit>
void for_each_table(const Submission& submission, const Visit& visit) {
  const int operands = static_cast<int>(submission.record().operands.size());
  for (int at = 1; at < operands;) {
    Table table{};
    for (; at < operands && table.count < Table::kCapacity; at += kSlotOperands) {
      table.add({submission.data<Stored>(at), submission.data<Stored>(at + 1),
                 submission.data<Stored>(at + 2), submission.data<Stored>(at + 3),
                 submission.data<int64_t>(at + 4), submission.array(at).size()});
    }
    visit(table);
  }
}

}  // namespace pyneedle::optim
