#pragma once

#include <bit>
#include <sycl/sycl.hpp>

#include "base/arithmetic.hpp"
#include "base/compiler.hpp"

namespace pyneedle {

/// Divides by a number that the host knows, with a multiplication and a shift (Granlund and
/// Montgomery, 1994). A GPU has no instruction for division.
class FastDivisor {
 public:
  FastDivisor() = default;

  /// Zero, the extent of an empty array, counts as one.
  explicit FastDivisor(int64_t divisor) : divisor_(larger(divisor, 1)) {
    const auto value = static_cast<std::uint64_t>(divisor_);
    shift_ = static_cast<int>(std::bit_width(value - 1));
    const __uint128_t excess = (std::uint64_t{1} << shift_) - value;
    multiplier_ = static_cast<std::uint64_t>((excess << 64) / value) + 1;
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t value() const { return divisor_; }

  /// `number` must not be negative.
  [[nodiscard]] PYNEEDLE_INLINE int64_t quotient(int64_t number) const {
    const auto bits = static_cast<std::uint64_t>(number);
    return static_cast<int64_t>((sycl::mul_hi(bits, multiplier_) + bits) >> shift_);
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t ceil_quotient(int64_t number) const {
    return quotient(number + divisor_ - 1);
  }

  /// Returns the remainder, and leaves the quotient in `number`.
  PYNEEDLE_INLINE int64_t peel(int64_t& number) const {
    const int64_t whole = number;
    number = quotient(whole);
    return whole - (number * divisor_);
  }

 private:
  int64_t divisor_ = 1;
  std::uint64_t multiplier_ = 1;
  int shift_ = 0;
};

}  // namespace pyneedle
