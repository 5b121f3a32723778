#pragma once

// Sums whose rounding error does not grow with their length. A few terms are added plainly, and
// then settled into a total. What the total cannot hold starts the next run, as in Kahan's sum.

#include "base/compiler.hpp"

namespace pyneedle {

/// Adds `recent` to `total`, and leaves the rounding error in `recent`. V is a vector or a scalar.
template <typename V>
PYNEEDLE_INLINE void settle(V& total, V& recent) {
  const V sum = total + recent;
  const V error = recent - (sum - total);
  total = sum;
  // An infinite sum has no error to carry, and must not turn into NaN.
  recent = error * V(0) == V(0) ? error : V(0);
}

/// A running sum in registers. A short one is the plain sum, bit for bit.
template <typename V>
class LongSum {
 public:
  PYNEEDLE_INLINE void add(V term) {
    recent_ += term;
    if (--room_ == 0) [[unlikely]] {
      settle(total_, recent_);
      room_ = kRun;
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE V value() const { return total_ + recent_; }

 private:
  static constexpr int kRun = 64;

  V total_ = 0;
  V recent_ = 0;
  int room_ = kRun;
};

}  // namespace pyneedle
