#pragma once

#include <optional>
#include <string_view>

#include "array/dtype.hpp"
#include "base/errors.hpp"

namespace pyneedle {

/// The dtypes of a product. Its sums are float32 or wider in any case, and are rounded once.
struct Precision {
  /// What both operands are rounded to as they are packed. By default, their promoted dtype.
  std::optional<DType> factors;
  /// By default, that of the factors.
  std::optional<DType> result;
};

/// A Precision with its defaults filled in.
struct ProductDtypes {
  DType factors;
  DType result;

  ProductDtypes(std::string_view op, const Precision& precision, DType promoted)
      : factors(precision.factors.value_or(promoted)), result(precision.result.value_or(factors)) {
    if (!is_floating(factors) || computed_in(factors) != computed_in(result)) {
      fail<DTypeError>(op, " cannot multiply in ", factors, " and give ", result,
                       ": both must be float64, or each float32, bfloat16 or float16");
    }
  }
};

}  // namespace pyneedle
