#pragma once

// 2-D cross-correlation. Images are (N, H, W, C) and weights (KH, KW, C / groups, filters).

#include "kernels/common/window.hpp"
#include "kernels/gemm/epilogue.hpp"
#include "kernels/gemm/precision.hpp"

namespace pyneedle {

struct ConvOptions {
  Pair stride{1, 1};
  Pair padding{0, 0};
  Pair dilation{1, 1};
  int64_t groups = 1;
};

Array conv(const Array& x, const Array& weight, const ConvOptions& options, const Fused& fused = {},
           const Precision& precision = {});

/// The gradient for an input of `input_shape`. The shape must be given, since several inputs lead
/// to one output size when the stride leaves a remainder. It is also the transposed convolution.
Array conv_input_gradient(const Array& grad, const Array& weight, const Dims& input_shape,
                          const ConvOptions& options, const Fused& fused = {},
                          const Precision& precision = {});

Array conv_weight_gradient(const Array& x, const Array& grad, const Dims& weight_shape,
                           const ConvOptions& options, const Fused& fused = {},
                           const Precision& precision = {});

}  // namespace pyneedle
