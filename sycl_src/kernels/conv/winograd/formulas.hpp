#pragma once

// Winograd's F(4, 3) along one axis: y = At ((G w) * (Bt x)), for 6 inputs x, 3 taps w and 4
// outputs y. Its points are 0, a, -a, b, -b and infinity. The weight's gradient is the same form
// read backwards: Gt ((A dy) * (Bt x)).

#include "kernels/conv/winograd/plan.hpp"
#include "kernels/gemm/factors.hpp"

namespace pyneedle::winograd {

// These lose far less to rounding than the usual 1 and 2, and their powers are exact in binary.
inline constexpr float kA = 0.625F;
inline constexpr float kB = 1.5F;
inline constexpr float kA2 = kA * kA;
inline constexpr float kB2 = kB * kB;
// Lagrange's denominators.
inline constexpr float kScale0 = 1 / (kA2 * kB2);
inline constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2));
inline constexpr float kScaleB = 1 / (2 * kB2 * (kB2 - kA2));

using Line = simd::Vec<float, kLine>;

/// Bt
PYNEEDLE_INLINE void inputs_to_points(const Line (&x)[kSide], Line (&points)[kSide]) {
  const Line even_a = x[4] - (kB2 * x[2]);
  const Line odd_a = x[3] - (kB2 * x[1]);
  const Line even_b = x[4] - (kA2 * x[2]);
  const Line odd_b = x[3] - (kA2 * x[1]);
  points[0] = even_a - (kA2 * (x[2] - (kB2 * x[0])));
  points[1] = even_a + (kA * odd_a);
  points[2] = even_a - (kA * odd_a);
  points[3] = even_b + (kB * odd_b);
  points[4] = even_b - (kB * odd_b);
  points[5] = x[5] - (kB2 * x[3]) - (kA2 * odd_a);
}

/// At
PYNEEDLE_INLINE void points_to_outputs(const Line (&points)[kSide], Line (&y)[kTile]) {
  const Line even_a = points[1] + points[2];
  const Line odd_a = points[1] - points[2];
  const Line even_b = points[3] + points[4];
  const Line odd_b = points[3] - points[4];
  y[0] = points[0] + even_a + even_b;
  y[1] = (kA * odd_a) + (kB * odd_b);
  y[2] = (kA2 * even_a) + (kB2 * even_b);
  y[3] = points[5] + (kA2 * kA * odd_a) + (kB2 * kB * odd_b);
}

/// A
PYNEEDLE_INLINE void outputs_to_points(const Line (&y)[kTile], Line (&points)[kSide]) {
  const Line even_a = y[0] + (kA2 * y[2]);
  const Line odd_a = y[1] + (kA2 * y[3]);
  const Line even_b = y[0] + (kB2 * y[2]);
  const Line odd_b = y[1] + (kB2 * y[3]);
  points[0] = y[0];
  points[1] = even_a + (kA * odd_a);
  points[2] = even_a - (kA * odd_a);
  points[3] = even_b + (kB * odd_b);
  points[4] = even_b - (kB * odd_b);
  points[5] = y[3];
}

/// Gt
PYNEEDLE_INLINE void points_to_taps(const Line (&points)[kSide], Line (&w)[kTaps]) {
  const Line even_a = kScaleA * (points[1] + points[2]);
  const Line even_b = kScaleB * (points[3] + points[4]);
  w[0] = (kScale0 * points[0]) + even_a + even_b;
  w[1] = (kScaleA * kA * (points[1] - points[2])) + (kScaleB * kB * (points[3] - points[4]));
  w[2] = points[5] + (kA2 * even_a) + (kB2 * even_b);
}

/// One row of G, for taps that lie `tap_step` apart.
class TapsToPoint {
 public:
  PYNEEDLE_INLINE TapsToPoint(int64_t point, int64_t tap_step) {
    if (point == 0) {
      first_ = kScale0;
    } else if (point == kSide - 1) {
      first_ = 1;
      start_ = 2 * tap_step;
    } else {
      const float size = point <= 2 ? kA : kB;
      const float place = point % 2 == 1 ? size : -size;
      first_ = point <= 2 ? kScaleA : kScaleB;
      second_ = first_ * place;
      third_ = first_ * (place * place);
      step_ = tap_step;
    }
  }

  template <typename Pointer>
  PYNEEDLE_INLINE Line operator()(Pointer taps) const {
    taps += start_;
    const Line first = first_ * simd::load<float>(taps);
    if constexpr (!std::is_pointer_v<Pointer>) {
      if (step_ == 0) return first;  // the branch costs less than rounding the tap twice more
    }
    return first + (second_ * simd::load<float>(taps + step_)) +
           (third_ * simd::load<float>(taps + (2 * step_)));
  }

 private:
  float first_ = 0;
  float second_ = 0;
  float third_ = 0;
  int64_t start_ = 0;
  int64_t step_ = 0;  ///< zero at the two points that need one tap, so that they fetch no other
};

/// Applies `Transform` down and then across a square: `read(y, x)` gives its values, and
/// `write(y, x, value)` takes the results.
template <int From, int To, void (*Transform)(const Line (&)[From], Line (&)[To]), typename Read,
          typename Write>
PYNEEDLE_INLINE void transform_square(const Read& read, const Write& write) {
  Line half[To][From];
#pragma unroll
  for (int x = 0; x < From; ++x) {
    Line column[From];
    Line result[To];
#pragma unroll
    for (int y = 0; y < From; ++y) column[y] = read(y, x);
    Transform(column, result);
#pragma unroll
    for (int y = 0; y < To; ++y) half[y][x] = result[y];
  }
#pragma unroll
  for (int y = 0; y < To; ++y) {
    Line result[To];
    Transform(half[y], result);
#pragma unroll
    for (int x = 0; x < To; ++x) write(y, x, result[x]);
  }
}

}  // namespace pyneedle::winograd
