#pragma once

// 16-bit floats may stand beside float32. The output then has `dtype`, or else the input's. The
// input's gradient has the input's, and the parameters' the weight's. The statistics are float32.

#include <optional>

#include "kernels/gemm/linear.hpp"

namespace pyneedle {

struct LayerNormResult {
  Array output;
  /// For each row: its mean, that mean's rounding error, and 1 / sqrt(variance + eps).
  Array statistics;
};

/// Normalises over the last axes of `x`, whose shape `weight` and `bias` have.
LayerNormResult layer_norm(const Array& x, const Array& weight, const Array& bias, double eps,
                           std::optional<DType> dtype = {});

/// `addend`, which may be absent, is added to the input's gradient.
LayerGradients layer_norm_backward(const Array& grad, const Array& x, const Array& weight,
                                   const Array& statistics, const Array& addend);

/// Layer norm that takes the mean to be zero, and has no bias.
LayerNormResult rms_norm(const Array& x, const Array& weight, double eps,
                         std::optional<DType> dtype = {});

/// The result has no gradient for a bias.
LayerGradients rms_norm_backward(const Array& grad, const Array& x, const Array& weight,
                                 const Array& statistics, const Array& addend);

}  // namespace pyneedle
