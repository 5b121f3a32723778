#pragma once

#include <initializer_list>
#include <string_view>

#include "array/array.hpp"

namespace pyneedle {

/// Calls `body.template operator()<T>()`, with T as float or double.
template <typename Body>
void dispatch_float(DType dtype, const Body& body) {
  if (computed_in(dtype) == DType::float64) {
    body.template operator()<double>();
  } else {
    body.template operator()<float>();
  }
}

/// The same, with every integer dtype and bool computed as int64_t.
template <typename Body>
void dispatch_number(DType dtype, const Body& body) {
  if (is_floating(dtype)) {
    dispatch_float(dtype, body);
  } else {
    body.template operator()<int64_t>();
  }
}

/// The dtype that an op on floats computes in. Absent operands are passed over.
inline DType float_dtype(std::string_view op, std::initializer_list<const Array*> operands) {
  DType widest = DType::float32;
  for (const Array* operand : operands) {
    if (!*operand) continue;
    if (!is_floating(operand->dtype())) {
      fail<DTypeError>(op, " needs float32 or float64, but got ", operand->dtype(),
                       ": convert it with .astype(\"float32\")");
    }
    widest = wider(widest, operand->dtype());
  }
  return widest;
}

inline void require_shape(std::string_view what, const Array& array, const Dims& shape) {
  if (array && array.shape() != shape) {
    fail(what, " has shape ", array.shape(), ", but must have shape ", shape);
  }
}

}  // namespace pyneedle
