#pragma once

// The two 16-bit floats, as they are stored. They convert with integer arithmetic, so every device
// gives the same bits, and none needs `half`. Words and Floats are scalars or vectors alike.

#include <cstdint>
#include <type_traits>

#include "base/compiler.hpp"

namespace pyneedle {

/// The upper half of a float32.
struct BrainFormat {
  template <typename Floats, typename Words>
  static PYNEEDLE_INLINE Floats decode(Words bits) {
    return __builtin_bit_cast(Floats, Words(bits << 16));
  }

  template <typename Words, typename Floats>
  static PYNEEDLE_INLINE Words encode(Floats value) {
    const auto bits = __builtin_bit_cast(Words, value);
    const Words nearest_even = (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
    return value != value ? Words(0x7FC0U) : nearest_even;
  }
};

/// IEEE 754's binary16.
struct HalfFormat {
  /// The difference between the two formats' exponent biases, in a float32's exponent.
  static constexpr std::uint32_t kRebias = 112U << 23;
  /// The float32 bits of the smallest normal value, 2^-14.
  static constexpr std::uint32_t kLeastNormal = 113U << 23;

  template <typename Floats, typename Words>
  static PYNEEDLE_INLINE Floats decode(Words bits) {
    const Words shifted = (bits & 0x7FFFU) << 13;
    const Words normal = shifted + (shifted >= (31U << 23) ? Words(2 * kRebias) : Words(kRebias));
    // A subnormal is read with a leading one, which is then subtracted.
    const Floats subnormal = __builtin_bit_cast(Floats, Words(shifted + kLeastNormal)) - 0x1p-14F;
    const Words magnitude = shifted < (1U << 23) ? __builtin_bit_cast(Words, subnormal) : normal;
    return __builtin_bit_cast(Floats, Words(magnitude | ((bits & 0x8000U) << 16)));
  }

  template <typename Words, typename Floats>
  static PYNEEDLE_INLINE Words encode(Floats value) {
    const auto bits = __builtin_bit_cast(Words, value);
    const Words magnitude = bits & 0x7FFFFFFFU;
    const Words normal = (magnitude - kRebias + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
    // Beside 0.5, a float32's last place is a subnormal's, so the addition does the rounding.
    const Floats aligned = __builtin_bit_cast(Floats, magnitude) + 0.5F;
    const Words subnormal = __builtin_bit_cast(Words, aligned) & 0x7FFU;
    const Words in_range = normal < 0x7C00U ? normal : Words(0x7C00U);
    const Words finite = magnitude < kLeastNormal ? subnormal : in_range;
    return (value != value ? Words(0x7E00U) : finite) | ((bits >> 16) & 0x8000U);
  }
};

template <typename StoredFormat>
struct NarrowFloat {
  using Format = StoredFormat;

  std::uint16_t bits;

  NarrowFloat() = default;
  PYNEEDLE_INLINE explicit NarrowFloat(float value)
      : bits(static_cast<std::uint16_t>(Format::template encode<std::uint32_t>(value))) {}

  PYNEEDLE_INLINE operator float() const {
    return Format::template decode<float>(std::uint32_t{bits});
  }
};

using BFloat16 = NarrowFloat<BrainFormat>;
using Float16 = NarrowFloat<HalfFormat>;

template <typename Stored>
concept Narrow = std::is_same_v<std::remove_const_t<Stored>, BFloat16> ||
                 std::is_same_v<std::remove_const_t<Stored>, Float16>;

/// The type in which a stored value is read and written.
template <typename Stored>
using Widened = std::conditional_t<Narrow<Stored>, float, Stored>;

}  // namespace pyneedle
