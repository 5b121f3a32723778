#pragma once

// Adam's moments in a byte each. docs/kernels.md has the format, and docs/training.md the reasons.
//
// An element keeps its *root*, sqrt(v), and its *ratio*, m / sqrt(v). A ratio is about the size of
// the update whatever the size of the gradient, so a block's ratios share one linear scale. Its
// roots are rounded to floats with as many digits as let 253 of them span the block.

#include "kernels/common/simd.hpp"
#include "kernels/optim/optim.hpp"

namespace pyneedle::optim {

template <int N>
using Words = simd::Vec<std::uint32_t, N>;
template <int N>
using Bytes = simd::Vec<std::uint8_t, N>;

/// One row of a slot's `scales`.
struct BlockScales {
  float ratio_unit;
  /// The root that has the code kTopRoot.
  float top_root;
  /// How many binary digits the roots have after the point.
  float root_digits;
};
static_assert(sizeof(BlockScales) == kScalesPerBlock * sizeof(float));

inline constexpr std::uint32_t kZeroRatio = 128;
inline constexpr float kMostRatioUnits = 127;
/// A root of zero has the code 0. The two above kTopRoot are infinity and NaN.
inline constexpr std::uint32_t kTopRoot = 253;
inline constexpr int kFloatDigits = 23;
inline constexpr int kLeastDigits = 3;
inline constexpr int kMostDigits = 15;
inline constexpr std::uint32_t kMagnitudeMask = 0x7FFFFFFF;
inline constexpr std::uint32_t kInfinityBits = 0x7F800000;
/// From 2^127 on a root counts as infinite, so that no level is so.
inline constexpr std::uint32_t kHugeBits = 0x7F000000;

// For scalars and vectors alike.
template <typename V>
PYNEEDLE_INLINE V greater_of(V a, V b) {
  return a > b ? a : b;
}

template <typename V>
PYNEEDLE_INLINE V lesser_of(V a, V b) {
  return a < b ? a : b;
}

/// Moments before they are rounded.
template <int N>
struct Unrounded {
  simd::Vec<float, N> ratio;
  /// A float32's bits. Their order is that of the values, and a fixed step is a relative one.
  Words<N> root;

  template <typename T>
  static PYNEEDLE_INLINE Unrounded of(simd::Vec<T, N> m, simd::Vec<T, N> exact_root) {
    using Floats = simd::Vec<float, N>;
    // An infinite m makes every later update NaN, as a root of NaN does.
    const Floats root = simd::convert<float>(exact_root + (m * T(0)));
    const Floats ratio = simd::convert<float>(m) / root;
    // Only a root that is zero or not finite gives a ratio beyond this, and then m is dropped.
    const Floats size =
        simd::same_bits<Floats>(Words<N>(simd::same_bits<Words<N>>(ratio) & kMagnitudeMask));
    return {size < 0x1p20F ? ratio : Floats(0), simd::same_bits<Words<N>>(root) & kMagnitudeMask};
  }
};

/// What some elements span, as bits. W is a word, or a vector of them with a span in each lane.
template <typename W>
struct Span {
  W most_ratio;
  W most_root;
  /// One less than the least root, so that zero wraps around and does not count.
  W below_roots;

  static PYNEEDLE_INLINE Span none() { return {W(0), W(0), W(kHugeBits)}; }

  PYNEEDLE_INLINE void join(const Span& other) {
    most_ratio = greater_of(most_ratio, other.most_ratio);
    most_root = greater_of(most_root, other.most_root);
    below_roots = lesser_of(below_roots, other.below_roots);
  }
};

template <int N>
PYNEEDLE_INLINE Span<Words<N>> span_of(const Unrounded<N>& moments) {
  return {simd::same_bits<Words<N>>(moments.ratio) & kMagnitudeMask,
          moments.root < kHugeBits ? moments.root : Words<N>(0), moments.root - 1U};
}

template <int N>
PYNEEDLE_INLINE Span<std::uint32_t> joined_lanes(const Span<Words<N>>& span) {
  const auto most = [](auto a, auto b) PYNEEDLE_INLINE_LAMBDA { return greater_of(a, b); };
  const auto least = [](auto a, auto b) PYNEEDLE_INLINE_LAMBDA { return lesser_of(a, b); };
  return {simd::fold<std::uint32_t, N>(span.most_ratio, most),
          simd::fold<std::uint32_t, N>(span.most_root, most),
          simd::fold<std::uint32_t, N>(span.below_roots, least)};
}

/// The fractions, in units of 2^-32, that are added before rounding down. They depend only on the
/// element's position and the step's number, so a run repeats however it is launched or resumed.
template <int N>
struct Dither {
  Words<N> ratio;
  Words<N> root;

  static PYNEEDLE_INLINE Dither to_nearest() { return {Words<N>(1U << 31), Words<N>(1U << 31)}; }
};

struct StepDither {
  std::uint32_t ratio;
  std::uint32_t root;

  /// A ratio forgets within a few steps, so it needs fractions that are independent. A root moves
  /// one level in many steps, and strays less if they are spread evenly, by the golden ratio.
  static PYNEEDLE_INLINE StepDither of(int64_t step) {
    const std::uint32_t golden = static_cast<std::uint32_t>(step) * 0x9E3779B9U;
    std::uint32_t hash = (golden ^ (golden >> 16)) * 0x85EBCA6BU;
    hash = (hash ^ (hash >> 13)) * 0xC2B2AE35U;
    return {hash ^ (hash >> 16), golden};
  }

  template <int N>
  [[nodiscard]] PYNEEDLE_INLINE Dither<N> at(int64_t element) const {
    const auto spread = [&](std::uint32_t first, std::uint32_t stride) PYNEEDLE_INLINE_LAMBDA {
      return Words<N>(first + (static_cast<std::uint32_t>(element) * stride)) +
             (simd::lane_numbers<std::uint32_t, N>() * stride);
    };
    return {spread(ratio, 0xC13FA9A9U), spread(root, 0x91E10DA5U)};
  }
};

/// What the codes of one block mean.
struct BlockCode {
  float ratio_unit;
  /// The root with the code c has the bits `base + (c << shift)`, modulo 2^32. Levels are thus the
  /// same floats whatever the block's top, and a root that is on one stays there.
  std::uint32_t base;
  int shift;

  static PYNEEDLE_INLINE BlockCode of(const BlockScales& scales) {
    const float digits = lesser_of<float>(greater_of<float>(scales.root_digits, kLeastDigits),
                                          kMostDigits);  // they may come from a file
    const int shift = kFloatDigits - static_cast<int>(digits);
    return {scales.ratio_unit,
            simd::same_bits<std::uint32_t>(scales.top_root) - (kTopRoot << shift), shift};
  }

  static PYNEEDLE_INLINE BlockCode covering(const Span<std::uint32_t>& span) {
    const std::uint32_t width = span.most_root - lesser_of(span.below_roots + 1, span.most_root);
    int shift = kFloatDigits - kMostDigits;
#pragma unroll
    for (int finer = kFloatDigits - kMostDigits; finer < kFloatDigits - kLeastDigits; ++finer) {
      shift += width > ((kTopRoot - 2) << finer) ? 1 : 0;  // one level goes to rounding the top up
    }
    const std::uint32_t top = (span.most_root + (1U << shift) - 1) >> shift;
    const auto most_ratio = simd::same_bits<float>(span.most_ratio);
    return {most_ratio < 0x1p-100F ? 0 : most_ratio / kMostRatioUnits, (top - kTopRoot) << shift,
            shift};
  }

  [[nodiscard]] PYNEEDLE_INLINE BlockScales scales() const {
    return {ratio_unit, simd::same_bits<float>(base + (kTopRoot << shift)),
            static_cast<float>(kFloatDigits - shift)};
  }

  template <typename T, int N>
  PYNEEDLE_INLINE void decode(Bytes<N> ratios, Bytes<N> roots, simd::Vec<T, N>& m,
                              simd::Vec<T, N>& v) const {
    using Floats = simd::Vec<float, N>;
    const auto codes = simd::convert<std::int32_t>(roots);
    const auto words = simd::same_bits<Words<N>>(codes);
    const Words<N> level = codes == 0 ? Words<N>(0) : (words << shift) + base;
    const Floats units =
        simd::convert<float>(simd::convert<std::int32_t>(ratios) - int{kZeroRatio});
    m = simd::convert<T>(units * ratio_unit) * simd::convert<T>(simd::same_bits<Floats>(level));
    const Words<N> not_finite = (words << 22) + (kInfinityBits - ((kTopRoot + 1) << 22));
    const auto root = simd::convert<T>(
        simd::same_bits<Floats>(Words<N>(codes > int{kTopRoot} ? not_finite : level)));
    v = root * root;
  }

  template <int N>
  [[nodiscard]] PYNEEDLE_INLINE Bytes<N> ratio_codes(const Unrounded<N>& moments,
                                                     const Dither<N>& dither) const {
    // So few that the product's rounding cannot carry the largest ratio past its code.
    constexpr int kFractionBits = 12;
    const float factor = ratio_unit == 0 ? 0 : (1 << kFractionBits) / ratio_unit;
    const auto fixed =
        simd::same_bits<Words<N>>(simd::convert<std::int32_t>(moments.ratio * factor));
    const Words<N> biased = fixed + (kZeroRatio << kFractionBits);
    return simd::convert<std::uint8_t>((biased + (dither.ratio >> (32 - kFractionBits))) >>
                                       kFractionBits);
  }

  /// A root below the lowest level is raised to it, and never rounded to zero.
  template <int N>
  [[nodiscard]] PYNEEDLE_INLINE Bytes<N> root_codes(const Unrounded<N>& moments,
                                                    const Dither<N>& dither) const {
    using Ints = simd::Vec<std::int32_t, N>;
    const auto root = simd::same_bits<Ints>(moments.root);
    const Ints raised = greater_of(root, Ints(static_cast<std::int32_t>(base + (1U << shift))));
    const Words<N> above = simd::same_bits<Words<N>>(raised) - base + (dither.root >> (32 - shift));
    const auto level =
        simd::same_bits<Ints>(lesser_of(Words<N>(above >> shift), Words<N>(kTopRoot + 1)));
    // A lane of a comparison is -1 where it holds.
    return simd::convert<std::uint8_t>(Ints((level - (root > int{kInfinityBits})) & (root != 0)));
  }
};

}  // namespace pyneedle::optim
