#pragma once

// The optimisers' arithmetic, for both schedules. `factors` is what a slot's elements share, and
// `update` steps the vector at element `at`, which it moves through one of lanes.hpp's accesses.

#include <cmath>

#include "kernels/optim/optim.hpp"
#include "kernels/optim/record.hpp"

namespace pyneedle::optim {

template <typename Slots>
struct AdamRule {
  using T = typename Slots::Real;
  using Stored = typename Slots::Stored;
  using Slot = FloatSlot<Stored>;
  static constexpr bool kCountsSteps = true;

  struct Factors {
    T step_size, unbias, shrink;
  };

  const T* rate;
  // Worked out in double on the host: 1 - 0.999f is off by 1e-5.
  T beta1, beta2, rest1, rest2, log_beta1, log_beta2;
  T eps, gradient_decay, parameter_decay;
  Slots slots;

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
            T(options.decoupled ? options.weight_decay : 0),
            Slots::of(submission)};
  }

  /// The slot's count must already include this step.
  [[nodiscard]] PYNEEDLE_INLINE Factors factors(const auto& slot) const {
    const T steps = T(*slot.steps);
    return {*rate / -sycl::expm1(steps * log_beta1),
            T(1) / sycl::sqrt(-sycl::expm1(steps * log_beta2)), 1 - (*rate * parameter_decay)};
  }

  /// Steps the parameter in memory, and the moments that it is given. Returns the root of `v`.
  template <typename Access, typename V>
  PYNEEDLE_INLINE V advance(const auto& slot, const Factors& factors, Access access, int64_t at,
                            int64_t count, V& m, V& v) const {
    const auto parameter = slots.parameter(slot) + at;
    const V p = access.load(parameter, count);
    V g = access.load(slots.gradient(slot) + at, count);
    if (gradient_decay != 0) g += gradient_decay * p;
    m = (beta1 * m) + (rest1 * g);
    v = (beta2 * v) + (rest2 * g * g);
    const V root = simd::sqrt(v);
    const V change = factors.step_size * m / ((root * factors.unbias) + eps);
    access.store(parameter, (p * factors.shrink) - change, count);
    return root;
  }

  template <typename Access>
  PYNEEDLE_INLINE void update(const Slot& slot, const Factors& factors, Access access, int64_t at,
                              int64_t count) const {
    const auto first_moment = slots.moment(slot.first_moment) + at;
    const auto second_moment = slots.moment(slot.second_moment) + at;
    auto m = access.load(first_moment, count);
    auto v = access.load(second_moment, count);
    advance(slot, factors, access, at, count, m, v);
    access.store(first_moment, m, count);
    access.store(second_moment, v, count);
  }
};

/// A schedule calls `load` and `adam.advance` on all of a block and holds the results, since the
/// block's new code depends on each of them. Then it calls `store`.
template <typename Slots>
struct Int8AdamRule {
  using T = typename Slots::Real;
  using Stored = typename Slots::Stored;
  using Slot = Int8Slot<Stored>;
  static constexpr bool kCountsSteps = true;

  struct Factors {
    typename AdamRule<Slots>::Factors adam;
    StepDither dither;
  };

  AdamRule<Slots> adam;

  static Int8AdamRule of(const Submission& submission) { return {AdamRule<Slots>::of(submission)}; }

  [[nodiscard]] PYNEEDLE_INLINE Factors factors(const Slot& slot) const {
    return {adam.factors(slot), StepDither::of(*slot.steps)};
  }

  template <typename Access, typename V>
  static PYNEEDLE_INLINE void load(const Slot& slot, const BlockCode& code, Access access,
                                   int64_t at, int64_t count, V& m, V& v) {
    code.decode<T, Access::kLanes>(access.load(slot.first_moment + at, count),
                                   access.load(slot.second_moment + at, count), m, v);
  }

  template <typename Access>
  static PYNEEDLE_INLINE void store(const Slot& slot, const Factors& factors, const BlockCode& code,
                                    const Unrounded<Access::kLanes>& moments, Access access,
                                    int64_t at, int64_t count) {
    const auto dither = factors.dither.template at<Access::kLanes>(at);
    access.store(slot.first_moment + at, code.ratio_codes(moments, dither), count);
    access.store(slot.second_moment + at, code.root_codes(moments, dither), count);
  }
};

template <typename Slots>
struct SgdRule {
  using T = typename Slots::Real;
  using Stored = typename Slots::Stored;
  using Slot = FloatSlot<Stored>;
  static constexpr bool kCountsSteps = false;

  struct Factors {
    T step_size, intake;
  };

  const T* rate;
  T momentum, intake, decay;
  Slots slots;

  static SgdRule of(const Submission& submission) {
    const auto& options = submission.params<SgdOptions>();
    return {submission.data<T>(0), T(options.momentum), T(1 - options.dampening),
            T(options.weight_decay), Slots::of(submission)};
  }

  [[nodiscard]] PYNEEDLE_INLINE Factors factors(const Slot& slot) const {
    return {*rate, slot.steps != nullptr && *slot.steps == 0 ? T(1) : intake};
  }

  template <typename Access>
  PYNEEDLE_INLINE void update(const Slot& slot, const Factors& factors, Access access, int64_t at,
                              int64_t count) const {
    using V = simd::Vec<T, Access::kLanes>;
    const bool has_momentum = slot.first_moment != nullptr;
    const V p = access.load(slots.parameter(slot) + at, count);
    V u = access.load(slots.gradient(slot) + at, count);
    const V previous =
        has_momentum ? access.load(slots.moment(slot.first_moment) + at, count) : V(0);
    if (decay != 0) u += decay * p;
    u *= factors.intake;
    if (has_momentum) {
      u += momentum * previous;
      access.store(slots.moment(slot.first_moment) + at, u, count);
    }
    access.store(slots.parameter(slot) + at, p - (factors.step_size * u), count);
  }
};

}  // namespace pyneedle::optim
