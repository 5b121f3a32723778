// The floats that are narrower than 32 bits, worked out from their definitions.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace mock_cuda::ptx {

struct Format {
  int exponent_bits;
  int fraction_bits;
  // TF32 lies at the top of its register.
  int unused_bits = 0;

  int width() const { return 1 + exponent_bits + fraction_bits + unused_bits; }

  float decode(uint32_t bits) const {
    bits >>= unused_bits;
    const uint32_t fraction = bits & ((1u << fraction_bits) - 1);
    const int exponent = static_cast<int>(bits >> fraction_bits) & top_exponent();
    float magnitude = std::numeric_limits<float>::infinity();
    if (exponent == top_exponent()) {
      if (fraction != 0) return std::numeric_limits<float>::quiet_NaN();
    } else {
      const uint32_t significand = exponent == 0 ? fraction : fraction | 1u << fraction_bits;
      magnitude = std::ldexp(static_cast<float>(significand), last_place(exponent));
    }
    return (bits >> (exponent_bits + fraction_bits) & 1) != 0 ? -magnitude : magnitude;
  }

  // To the nearest, with ties to even or away from zero.
  uint32_t encode(float value, bool ties_away) const {
    if (std::isnan(value)) return (1u << (width() - 1)) - 1;
    uint32_t magnitude = top_exponent() << fraction_bits;
    if (std::isfinite(value)) {
      const int exponent = value == 0 ? 1 : std::max(std::ilogb(value) + bias(), 1);
      const double places = std::ldexp(std::fabs(double{value}), -last_place(exponent));
      // The leading one, and any carry out of the fraction, add to the exponent.
      const auto rounded =
          static_cast<uint32_t>(ties_away ? std::round(places) : std::rint(places));
      magnitude = std::min(magnitude, ((exponent - 1) << fraction_bits) + rounded);
    }
    return uint32_t{std::signbit(value)} << (width() - 1) | magnitude << unused_bits;
  }

 private:
  int top_exponent() const { return (1 << exponent_bits) - 1; }
  int bias() const { return top_exponent() / 2; }
  int last_place(int exponent) const { return std::max(exponent, 1) - bias() - fraction_bits; }
};

inline constexpr Format kBf16{8, 7};
inline constexpr Format kF16{5, 10};
inline constexpr Format kTf32{8, 10, 13};

}  // namespace mock_cuda::ptx
