#pragma once

#include "kernels/common/simd.hpp"
#include "kernels/optim/optim.hpp"
#include "launch/submission.hpp"

namespace pyneedle::optim {

/// How values lie in memory. Another storage type can stand in, with these four members.
template <typename T>
struct NativeStorage {
  using Stored = T;
  using Computed = T;

  template <int N>
  static PYNEEDLE_INLINE simd::Vec<T, N> widen(simd::Vec<T, N> value) {
    return value;
  }
  template <int N>
  static PYNEEDLE_INLINE simd::Vec<T, N> narrow(simd::Vec<T, N> value) {
    return value;
  }
};

template <typename Stored>
struct Slot {
  Stored* parameter;
  const Stored* gradient;
  Stored* first_moment;
  Stored* second_moment;
  int64_t* steps;
  int64_t size;
};

/// Calls `visit(table)` for each full or last Table, which holds as many slots as fit a kernel's
/// arguments, so that a step needs no table in device memory.
template <typename Stored, typename Table, typename Visit>
void for_each_table(const Submission& submission, const Visit& visit) {
  const int operands = static_cast<int>(submission.record().operands.size());
  for (int at = 1; at < operands;) {
    Table table{};
    for (; at < operands && table.count < Table::kCapacity; at += kSlotOperands) {
      const Array& parameter = submission.array(at);
      const int64_t size =
          parameter.size() * item_size(parameter.dtype()) / static_cast<int64_t>(sizeof(Stored));
      table.add({submission.data<Stored>(at), submission.data<Stored>(at + 1),
                 submission.data<Stored>(at + 2), submission.data<Stored>(at + 3),
                 submission.data<int64_t>(at + 4), size});
    }
    visit(table);
  }
}

}  // namespace pyneedle::optim
