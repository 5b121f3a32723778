#pragma once

// The dtype in which operands of several dtypes are combined.

#include "array/array.hpp"

namespace pyneedle {

/// By default, dtypes promote as in PyTorch. With NumPy's rules, which needle has, integers become
/// float64, and an array with no axes counts like any other. This holds for the whole process.
void use_numpy_promotion(bool enabled);

/// float64 where the device has it, else float32.
DType widest_float(const Device& device);

/// What integers become where a result may have a fraction, as in a quotient or a mean.
DType float_for_integers(const Device& device);

/// The dtype that holds both `a` and `b`.
DType promote(DType a, DType b, const Device& device);

/// Gathers the operands of one op.
class Promotion {
 public:
  explicit Promotion(const Device& device) : device_(&device) {}

  void add(const Array& array);

  /// An array with no axes raises the dtype only to another kind: from bool, or to a float.
  [[nodiscard]] DType dtype() const;

 private:
  const Device* device_;
  DType with_axes_ = DType::boolean;
  DType without_axes_ = DType::boolean;
};

}  // namespace pyneedle
