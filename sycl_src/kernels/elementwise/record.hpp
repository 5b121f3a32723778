#pragma once

#include "launch/expression.hpp"
#include "launch/launch.hpp"

namespace pyneedle {

/// Operands: the output, then the expression's inputs, all of one shape. Any second output comes
/// last. It holds floats, and has the strides of the first.
extern const Kernel kElementwise;

/// The GPU schedule of `kElementwise`, for operands that are not empty.
void submit_elementwise_on_gpu(const Submission& submission);

}  // namespace pyneedle
