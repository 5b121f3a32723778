#pragma once

#include "array/array.hpp"

namespace pyneedle {

/// Softmax along `axis`, or its logarithm. In the result, that axis is innermost in memory.
Array softmax(const Array& x, int64_t axis, bool logarithm);

Array softmax_backward(const Array& grad, const Array& output, int64_t axis, bool logarithm);

}  // namespace pyneedle
