#pragma once

// The optimisers' arithmetic, for both schedules. `factors` is what a slot's elements share, and
// `update` steps the vector at element `at`, which it moves through one of lanes.hpp's accesses.

#include <cmath>

#include "kernels/optim/optim.hpp"
#include "kernels/optim/record.hpp"

namespace pyneedle::optim {

template <typename Storage>
struct AdamRule {
  using T = typename Storage::Computed;
  using Stored = typename Storage::Stored;
  static constexpr bool kCountsSteps = true;

  struct Factors {
    T step_size, unbias, shrink;
  };

  const T* rate;
  // Worked out in double on the host: 1 - 0.999f is off by 1e-5.
  T beta1, beta2, rest1, rest2, log_beta1, log_beta2;
  T eps, gradient_decay, parameter_decay;

  static AdamRule of(const Submission& submission) {
    const auto& options = submission.params<AdamOptions>();
    return {submission.data<T>(0),
            T(options.beta1),
            T(options.beta2),
            T(1 - options.beta1),
            T(1 - options.beta2),
            T(std::log(options.beta1)),
            T(std::log(options.beta2)),
            T(options.eps),
            T(options.decoupled ? 0 : options.weight_decay),
            T(options.decoupled ? options.weight_decay : 0)};
  }

  /// The slot's count must already include this step.
  [[nodiscard]] PYNEEDLE_INLINE Factors factors(const Slot<Stored>& slot) const {
    const T steps = T(*slot.steps);
    return {*rate / -sycl::expm1(steps * log_beta1),
            T(1) / sycl::sqrt(-sycl::expm1(steps * log_beta2)), 1 - (*rate * parameter_decay)};
  }

  template <typename Access>
  PYNEEDLE_INLINE void update(const Slot<Stored>& slot, const Factors& factors, Access access,
                              int64_t at, int64_t count) const {
    using V = simd::Vec<T, Access::kLanes>;
    const V p = Storage::widen(access.load(slot.parameter + at, count));
    V g = Storage::widen(access.load(slot.gradient + at, count));
    V m = Storage::widen(access.load(slot.first_moment + at, count));
    V v = Storage::widen(access.load(slot.second_moment + at, count));
    if (gradient_decay != 0) g += gradient_decay * p;
    m = (beta1 * m) + (rest1 * g);
    v = (beta2 * v) + (rest2 * g * g);
    access.store(slot.first_moment + at, Storage::narrow(m), count);
    access.store(slot.second_moment + at, Storage::narrow(v), count);
    const V change = factors.step_size * m / ((simd::sqrt(v) * factors.unbias) + eps);
    access.store(slot.parameter + at, Storage::narrow((p * factors.shrink) - change), count);
  }
};

template <typename Number>
struct SgdRule {
  using T = Number;
  using Stored = Number;
  static constexpr bool kCountsSteps = false;

  struct Factors {
    T step_size, intake;
  };

  const T* rate;
  T momentum, intake, decay;

  static SgdRule of(const Submission& submission) {
    const auto& options = submission.params<SgdOptions>();
    return {submission.data<T>(0), T(options.momentum), T(1 - options.dampening),
            T(options.weight_decay)};
  }

  [[nodiscard]] PYNEEDLE_INLINE Factors factors(const Slot<T>& slot) const {
    return {*rate, slot.steps != nullptr && *slot.steps == 0 ? T(1) : intake};
  }

  template <typename Access>
  PYNEEDLE_INLINE void update(const Slot<T>& slot, const Factors& factors, Access access,
                              int64_t at, int64_t count) const {
    using V = simd::Vec<T, Access::kLanes>;
    const bool has_momentum = slot.first_moment != nullptr;
    const V p = access.load(slot.parameter + at, count);
    V u = access.load(slot.gradient + at, count);
    const V previous = has_momentum ? access.load(slot.first_moment + at, count) : V(0);
    if (decay != 0) u += decay * p;
    u *= factors.intake;
    if (has_momentum) {
      u += momentum * previous;
      access.store(slot.first_moment + at, u, count);
    }
    access.store(slot.parameter + at, p - (factors.step_size * u), count);
  }
};

}  // namespace pyneedle::optim
