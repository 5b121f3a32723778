#pragma once

#include "array/array.hpp"

namespace pyneedle {

/// Softmax along `axis`, or its logarithm.
Array softmax(const Array& x, int64_t axis, bool logarithm);

Array softmax_backward(const Array& grad, const Array& output, int64_t axis, bool logarithm);

}  // namespace pyneedle
