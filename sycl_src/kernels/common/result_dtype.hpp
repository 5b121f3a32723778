#pragma once

// The dtypes of a kernel's operands when 16-bit floats stand beside float32.

#include <optional>
#include <string_view>

#include "array/dtype.hpp"
#include "base/errors.hpp"

namespace pyneedle {

/// The dtype in which a kernel that computes in `computed` takes an array of `stored`.
constexpr DType taken_as(DType stored, DType computed) {
  return computed_in(stored) == computed ? stored : computed;
}

/// The dtype that the caller `wanted` for a result, or else the `usual` one. Both must be computed
/// in one type, so that the choice changes only how the result is rounded.
inline DType result_dtype(std::string_view op, DType usual, std::optional<DType> wanted) {
  if (!wanted || *wanted == usual) return usual;
  if (!is_floating(usual) || computed_in(*wanted) != computed_in(usual)) {
    fail<DTypeError>(op, " is computed in ", computed_in(usual), " here, and cannot give ", *wanted,
                     ": convert its input or its result with .astype");
  }
  return *wanted;
}

}  // namespace pyneedle
