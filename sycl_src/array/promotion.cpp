#include "array/promotion.hpp"

#include <algorithm>
#include <atomic>

namespace pyneedle {
namespace {

std::atomic<bool> follows_numpy = false;

int kind_of(DType dtype) {
  return is_floating(dtype) ? 2 : static_cast<int>(dtype > DType::boolean);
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
  const auto [low, high] = std::minmax(a, b);
  const bool is_wide_integer = low == DType::int32 || low == DType::int64;
  return high == DType::float32 && is_wide_integer ? float_for_integers(device) : high;
}

void Promotion::add(const Array& array) {
  DType& so_far = array.rank() > 0 || follows_numpy ? with_axes_ : without_axes_;
  so_far = promote(so_far, array.dtype(), *device_);
}

DType Promotion::dtype() const {
  return kind_of(without_axes_) > kind_of(with_axes_) ? without_axes_ : with_axes_;
}

}  // namespace pyneedle
