#pragma once

#include <cmath>

#include "kernels/common/simd.hpp"
#include "kernels/optim/optim.hpp"
#include "launch/submission.hpp"

namespace pyneedle::optim {

/// A record's operands are the rate, then each slot's arrays in the order of OptimizerSlot.
inline constexpr int kSlotOperands = 5;

/// How values lie in memory. Another storage type can stand in, with these four members.
template <typename T>
struct NativeStorage {
  using Stored = T;
  using Computed = T;
  static PYNEEDLE_INLINE simd::Vec<T> load(const T* from, int64_t count) {
    return simd::load(from, count);
  }
  static PYNEEDLE_INLINE void store(T* to, simd::Vec<T> value, int64_t count) {
    simd::store(to, value, count);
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

/// As many slots as fit a kernel's arguments, so that a step needs no table in device memory.
template <typename Stored>
struct SlotTable {
  static constexpr int kCapacity = 48;
  static constexpr int64_t kTaskElements = 32768;

  Slot<Stored> slots[kCapacity];
  /// Tasks share out the slots' elements, laid end to end and padded to whole cache lines.
  int64_t starts[kCapacity + 1];
  int count;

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

template <typename Stored, typename Visit>
void for_each_table(const Submission& submission, const Visit& visit) {
  const int operands = static_cast<int>(submission.record().operands.size());
  for (int at = 1; at < operands;) {
    SlotTable<Stored> table{};
    for (; at < operands && table.count < table.kCapacity; at += kSlotOperands, ++table.count) {
      const Array& parameter = submission.array(at);
      const int64_t size =
          parameter.size() * item_size(parameter.dtype()) / static_cast<int64_t>(sizeof(Stored));
      table.slots[table.count] = {submission.data<Stored>(at),      submission.data<Stored>(at + 1),
                                  submission.data<Stored>(at + 2),  submission.data<Stored>(at + 3),
                                  submission.data<int64_t>(at + 4), size};
      table.starts[table.count + 1] = table.starts[table.count] + round_up(size, 64);
    }
    visit(table);
  }
}

template <typename Storage>
struct AdamTask {
  using T = typename Storage::Computed;
  using Stored = typename Storage::Stored;
  using V = simd::Vec<T>;

  SlotTable<Stored> table;
  const T* rate;
  // Worked out in double on the host: 1 - 0.999f is off by 1e-5.
  T beta1, beta2, rest1, rest2, log_beta1, log_beta2;
  T eps, gradient_decay, parameter_decay;

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    table.for_each_part(task, [&](const Slot<Stored> slot, int64_t begin, int64_t end) {
      const T steps = T(*slot.steps);
      const T step_size = *rate / -sycl::expm1(steps * log_beta1);
      const T unbias = T(1) / sycl::sqrt(-sycl::expm1(steps * log_beta2));
      const T shrink = 1 - (*rate * parameter_decay);
#pragma nounroll
      for (int64_t i = begin; i < end; i += simd::kLanes<T>) {
        const int64_t count = end - i;
        const V p = Storage::load(slot.parameter + i, count);
        V g = Storage::load(slot.gradient + i, count);
        if (gradient_decay != 0) g += gradient_decay * p;
        const V m = (beta1 * Storage::load(slot.first_moment + i, count)) + (rest1 * g);
        const V v = (beta2 * Storage::load(slot.second_moment + i, count)) + (rest2 * g * g);
        Storage::store(slot.first_moment + i, m, count);
        Storage::store(slot.second_moment + i, v, count);
        Storage::store(slot.parameter + i,
                       (p * shrink) - (step_size * m / ((simd::sqrt(v) * unbias) + eps)), count);
      }
    });
  }
};

template <typename Storage>
void submit_adam(const Submission& submission) {
  using T = typename Storage::Computed;
  const auto& options = submission.params<AdamOptions>();
  for_each_table<typename Storage::Stored>(submission, [&](const auto& table) {
    submission.for_each_task(1, [=](int64_t /*task*/) {
      for (int i = 0; i < table.count; ++i) ++*table.slots[i].steps;
    });
    submission.for_each_task(
        table.tasks(),
        AdamTask<Storage>{table, submission.data<T>(0), T(options.beta1), T(options.beta2),
                          T(1 - options.beta1), T(1 - options.beta2), T(std::log(options.beta1)),
                          T(std::log(options.beta2)), T(options.eps),
                          T(options.decoupled ? 0 : options.weight_decay),
                          T(options.decoupled ? options.weight_decay : 0)});
  });
}

template <typename T>
void submit_sgd(const Submission& submission) {
  const auto& options = submission.params<SgdOptions>();
  const T* rate = submission.data<T>(0);
  const T momentum = T(options.momentum);
  const T intake = T(1 - options.dampening);
  const T decay = T(options.weight_decay);
  for_each_table<T>(submission, [&](const SlotTable<T>& table) {
    submission.for_each_task(table.tasks(), [=](int64_t task) {
      table.for_each_part(task, [&](const Slot<T> slot, int64_t begin, int64_t end) {
        const T step_size = *rate;
#pragma nounroll
        for (int64_t i = begin; i < end; i += simd::kLanes<T>) {
          const int64_t count = end - i;
          const simd::Vec<T> p = simd::load(slot.parameter + i, count);
          simd::Vec<T> u = simd::load(slot.gradient + i, count);
          if (decay != 0) u += decay * p;
          u *= intake;
          if (slot.first_moment != nullptr) {
            u += momentum * simd::load(slot.first_moment + i, count);
            simd::store(slot.first_moment + i, u, count);
          }
          simd::store(slot.parameter + i, p - (step_size * u), count);
        }
      });
    });
  });
}

/// Checks the slots, brings each one's arrays into one layout, and launches `kernel`.
void launch_step(const Kernel& kernel, const Params& params, std::span<const OptimizerSlot> slots,
                 const Array& rate);

}  // namespace pyneedle::optim
