#pragma once

#include <optional>

#include "array/dtype.hpp"

namespace pyneedle {

/// The dtypes of a product. Its sums are float32 or wider in any case, and are rounded once.
struct Precision {
  /// What both operands are rounded to as they are packed. By default, their promoted dtype.
  std::optional<DType> factors;
  /// By default, that of the factors.
  std::optional<DType> result;
};

}  // namespace pyneedle
