#include "kernels/gemm/slabs.hpp"

#include "kernels/gemm/matmul.hpp"

namespace pyneedle::gemm {
namespace {

constexpr int64_t kSlabElements = int64_t{1} << 20;
/// A slab is a whole number of the largest tiles.
constexpr int64_t kTileSide = 128;
constexpr Precision kFloat32{DType::float32, DType::float32};

bool is_large_and_narrow(const Array& array) {
  return is_narrow(array.dtype()) && array.rank() == 2 && array.size() > kSlabElements;
}

/// A range along one of the last two axes, which count from the end.
struct Slab {
  int64_t first;
  int64_t count;

  [[nodiscard]] Array of(const Array& array, int axis) const {
    return array ? array.slice(array.rank() + axis, first, count, 1) : array;
  }
};

}  // namespace

bool takes_slabs(const Array& a, const Array& b, const Fused& fused) {
  const Array& bias = fused.bias;
  const bool can_slice_bias = !bias || (bias.rank() > 0 && bias.extent(-1) == b.extent(-1));
  return can_slice_bias && (is_large_and_narrow(a) || is_large_and_narrow(b));
}

Array matmul_in_slabs(const Array& a, const Array& b, const Fused& fused, const Dims& shape) {
  const bool cuts_b = is_large_and_narrow(b);
  const Array& large = cuts_b ? b : a;
  const int axis = large.extent(-1) >= large.extent(-2) ? -1 : -2;
  const int64_t length = large.extent(axis);
  const int64_t step = larger(kSlabElements / (large.size() / length) / kTileSide, 1) * kTileSide;
  const bool cuts_depth = axis == (cuts_b ? -2 : -1);
  const Array addend = fused.addend ? fused.addend.broadcast_to(shape) : Array();

  Array result = cuts_depth ? addend : Array::empty(a.device(), shape, DType::float32);
  for (int64_t first = 0; first < length; first += step) {
    const Slab slab{first, smaller(step, length - first)};
    const auto multiply = [&](const Array& other, const Fused& epilogue) {
      const Array widened = as_dtype(slab.of(large, axis), DType::float32);
      return matmul(cuts_b ? other : widened, cuts_b ? widened : other, epilogue, kFloat32);
    };
    if (cuts_depth) {
      result = multiply(cuts_b ? slab.of(a, -1) : slab.of(b, -2),
                        {.bias = first == 0 ? fused.bias : Array(),
                         .addend = result,
                         .relu = fused.relu && first + step >= length});
    } else {
      assign(slab.of(result, axis),
             multiply(cuts_b ? a : b, {.bias = cuts_b ? slab.of(fused.bias, -1) : fused.bias,
                                       .addend = slab.of(addend, axis),
                                       .relu = fused.relu}));
    }
  }
  return result;
}

}  // namespace pyneedle::gemm
