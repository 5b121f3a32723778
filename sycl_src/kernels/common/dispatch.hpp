#pragma once

#include <initializer_list>
#include <string_view>

#include "array/array.hpp"

namespace pyneedle {

/// Calls `body.template operator()<T>()`, with T as float or double.
template <typename Body>
void dispatch_float(DType dtype, const Body& body) {
  if (is_narrow(dtype)) fail<std::logic_error>("a kernel for plain floats was given ", dtype);
  if (dtype == DType::float64) {
    body.template operator()<double>();
  } else {
    body.template operator()<float>();
  }
}

/// The same, with the type that any dtype is computed in: float, double or int64_t.
template <typename Body>
void dispatch_number(DType dtype, const Body& body) {
  if (is_floating(dtype)) {
    dispatch_float(computed_in(dtype), body);
  } else {
    body.template operator()<int64_t>();
  }
}

/// The dtype that an op's float operands promote to. Absent ones are passed over.
inline DType stored_float_dtype(std::string_view op, std::initializer_list<const Array*> operands) {
  DType widest = DType::boolean;
  for (const Array* operand : operands) {
    if (!*operand) continue;
    if (!is_floating(operand->dtype())) {
      fail<DTypeError>(op, " needs floats, but got ", operand->dtype(),
                       ": convert it with .astype(\"float32\")");
    }
    widest = wider(widest, operand->dtype());
  }
  return is_floating(widest) ? widest : DType::float32;
}

/// The dtype that an op on these computes in: float32 or float64.
inline DType float_dtype(std::string_view op, std::initializer_list<const Array*> operands) {
  return computed_in(stored_float_dtype(op, operands));
}

inline void require_shape(std::string_view what, const Array& array, const Dims& shape) {
  if (array && array.shape() != shape) {
    fail(what, " has shape ", array.shape(), ", but must have shape ", shape);
  }
}

}  // namespace pyneedle
