#include "array/promotion.hpp"

#include <atomic>

namespace pyneedle {
namespace {

std::atomic<bool> follows_numpy = false;

/// Whether float32 would round some of its values.
bool is_wide_integer(DType dtype) {
  return kind_of(dtype) == DTypeKind::integer && item_size(dtype) >= item_size(DType::float32);
}

}  // namespace

void use_numpy_promotion(bool enabled) { follows_numpy = enabled; }

DType widest_float(const Device& device) {
  return device.info().has_float64 ? DType::float64 : DType::float32;
}

DType float_for_integers(const Device& device) {
  return follows_numpy ? widest_float(device) : DType::float32;
}

DType promote(DType a, DType b, const Device& device) {
  const DType dtype = wider(a, b);
  const bool rounds = dtype == DType::float32 && (is_wide_integer(a) || is_wide_integer(b));
  return rounds ? float_for_integers(device) : dtype;
}

void Promotion::add(const Array& array) {
  DType& so_far = array.rank() > 0 || follows_numpy ? with_axes_ : without_axes_;
  so_far = promote(so_far, array.dtype(), *device_);
}

DType Promotion::dtype() const {
  return kind_of(without_axes_) > kind_of(with_axes_) ? without_axes_ : with_axes_;
}

}  // namespace pyneedle
