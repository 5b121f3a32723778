#pragma once

#include "array/array.hpp"
#include "kernels/gemm/precision.hpp"

namespace pyneedle {

/// relu(x @ weight + bias) in one kernel. x is (..., in) and weight (in, out); bias may be absent.
Array linear(const Array& x, const Array& weight, const Array& bias, bool relu,
             const Precision& precision = {});

/// A gradient that the caller may want, and what has been gathered for it so far.
struct GradientSlot {
  bool wanted = true;
  Array so_far;
  /// For the weight's: make it column by column, as it is anyway if such a weight is given.
  bool is_transposed = false;
};

struct LayerGradients {
  Array input;
  Array weight;
  Array bias;
};

/// The gradients of `linear`, each added to its slot's `so_far` inside the kernel that makes it.
/// `output` is the forward result if ReLU was fused, else absent. `x` is needed only for the
/// weight's gradient, and `weight` only for the input's. The input's gradient has the factors'
/// dtype, and the other two that of `precision.result`.
LayerGradients linear_backward(const Array& grad, const Array& x, const Array& weight,
                               const Array& output, const GradientSlot& for_input,
                               const GradientSlot& for_weight, const GradientSlot& for_bias,
                               const Precision& precision = {});

}  // namespace pyneedle
