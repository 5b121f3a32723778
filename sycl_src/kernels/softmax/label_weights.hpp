#pragma once

#include <optional>

#include "array/array.hpp"

namespace pyneedle {

/// The sum of `weight[label]` over contiguous labels, as a scalar of `dtype`. An ignored label adds
/// nothing. Without a weight, or outside [0, classes), any other adds 1.
Array total_label_weight(const Array& labels, const Array& weight, int64_t classes,
                         std::optional<int64_t> ignored, DType dtype);

}  // namespace pyneedle
