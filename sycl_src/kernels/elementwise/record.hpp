#pragma once

#include "kernels/elementwise/expression.hpp"
#include "launch/launch.hpp"

namespace pyneedle {

struct ElementwiseParams {
  Expression expression;
  DType compute;
};

/// Operands: the output, then the expression's inputs, all of one shape.
extern const Kernel kElementwise;

}  // namespace pyneedle
