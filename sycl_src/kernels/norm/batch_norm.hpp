#pragma once

// Batch normalisation over every axis but axis 1. Results are in the memory order of a
// ChannelLayout. With 16-bit floats among the operands, the output has the input's dtype, each
// gradient that of its operand, and the statistics are float32.

#include "kernels/gemm/linear.hpp"

namespace pyneedle {

struct BatchNormOptions {
  /// Use the batch's statistics and update the running ones; otherwise use the running ones.
  bool training = true;
  double momentum = 0.1;
  double eps = 1e-5;
  bool relu = false;
  /// The running variance is unbiased, as PyTorch's is, unless this asks for needle's.
  bool biased = false;
  /// A ReLU whose output stops at 6.
  bool relu6 = false;
};

struct BatchNormResult {
  Array output;
  /// The mean and the reciprocal standard deviation that were used, as two rows.
  Array statistics;
};

BatchNormResult batch_norm(const Array& x, const Array& weight, const Array& bias,
                           const Array& running_mean, const Array& running_variance,
                           const BatchNormOptions& options);

/// A fused ReLU's mask is worked out again from `x`, so the output need not be kept.
LayerGradients batch_norm_backward(const Array& grad, const Array& x, const Array& weight,
                                   const Array& bias, const Array& statistics,
                                   const BatchNormOptions& options);

}  // namespace pyneedle
