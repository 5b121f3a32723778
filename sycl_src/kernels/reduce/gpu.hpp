#pragma once

// The GPU schedule of reductions. Results are flat, in the row-major order of the kept axes.

#include "kernels/reduce/reduce.hpp"

namespace pyneedle {

/// A floating result is divided by `divisor`.
Array reduce_on_teams(Reduction op, const Array& array, const Dims& axes, DType dtype,
                      int64_t divisor);

Array arg_extreme_on_teams(const Array& array, const Dims& axes, bool largest);

}  // namespace pyneedle
