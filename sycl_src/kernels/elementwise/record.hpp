#pragma once

#include "launch/expression.hpp"
#include "launch/launch.hpp"

namespace pyneedle {

/// Operands: the output, then the expression's inputs, all of one shape.
extern const Kernel kElementwise;

}  // namespace pyneedle
