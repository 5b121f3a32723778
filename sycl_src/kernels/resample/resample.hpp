#pragma once

#include <array>

#include "array/array.hpp"

namespace pyneedle {

/// Position p of a resized axis shows the original at `(p + centre) * step - centre`.
struct Resampling {
  /// For the height, then the width.
  std::array<double, 2> steps;
  double centre = 0;
  /// Whether it blends the two nearest values, or takes the one before.
  bool blends = false;
  /// For the gradient: the input is resized already, and the result has the original size.
  bool is_adjoint = false;
};

/// Resizes the middle axes of (images, height, width, channels). The result is in row-major order.
Array resample(const Array& images, int64_t height, int64_t width, const Resampling& how);

}  // namespace pyneedle
