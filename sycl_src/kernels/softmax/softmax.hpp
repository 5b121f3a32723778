#pragma once

#include <optional>

#include "array/array.hpp"

namespace pyneedle {

/// Softmax along `axis`, or its logarithm. The result has `dtype`, or else the input's.
Array softmax(const Array& x, int64_t axis, bool logarithm, std::optional<DType> dtype = {});

/// The result has `dtype`, or else that of `output`.
Array softmax_backward(const Array& grad, const Array& output, int64_t axis, bool logarithm,
                       std::optional<DType> dtype = {});

}  // namespace pyneedle
