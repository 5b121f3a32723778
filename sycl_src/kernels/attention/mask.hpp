#pragma once

// Attention's mask, for both schedules. Kernels see either kind as a bias on the scores: a boolean
// mask is zero where a key may be seen, and minus infinity where it is hidden.

#include "array/dtype.hpp"
#include "array/layout.hpp"
#include "kernels/common/exponential.hpp"

namespace pyneedle::attn {

template <typename T>
inline constexpr T kHidden = -simd::kInfinity<T>;

/// The mask of one head, read in place. A stride is zero along an axis that is broadcast.
template <typename T>
struct Mask {
  /// Null if there is no mask.
  const std::byte* data;
  int64_t query_stride;
  int64_t key_stride;
  /// That of T, or bool. The CPU schedule also reads the 16-bit floats, through `stored_bias`.
  DType dtype;

  [[nodiscard]] PYNEEDLE_INLINE bool exists() const { return data != nullptr; }
  [[nodiscard]] PYNEEDLE_INLINE bool is_additive() const { return dtype != DType::boolean; }
  [[nodiscard]] PYNEEDLE_INLINE bool is_16_bit() const {
    return dtype == DType::bfloat16 || dtype == DType::float16;
  }

  /// The mask that starts so many elements further on.
  [[nodiscard]] PYNEEDLE_INLINE Mask shifted(int64_t offset) const {
    const int64_t float_bytes = is_16_bit() ? 2 : sizeof(T);
    const int64_t item_bytes = is_additive() ? float_bytes : 1;
    return {exists() ? data + (offset * item_bytes) : nullptr, query_stride, key_stride, dtype};
  }

  [[nodiscard]] PYNEEDLE_INLINE Mask from(int64_t query, int64_t key) const {
    return shifted((query * query_stride) + (key * key_stride));
  }

  [[nodiscard]] PYNEEDLE_INLINE T bias(int64_t query, int64_t key) const {
    const int64_t offset = (query * query_stride) + (key * key_stride);
    if (is_additive()) return reinterpret_cast<const T*>(data)[offset];
    return data[offset] == std::byte{0} ? kHidden<T> : T(0);
  }
};

/// A hidden score is minus infinity even if it was NaN, as it is in a block that is skipped.
/// V is T, or a vector of them.
template <typename T, typename V>
PYNEEDLE_INLINE V biased(V score, V bias) {
  return bias == V(kHidden<T>) ? bias : score + bias;
}

/// Which heads share each matrix of a bias, whose gradient is the sum of theirs.
class BiasSharing {
 public:
  BiasSharing() = default;

  /// `batch` is the scores' leading axes, and `bias` a shape of the scores' rank.
  BiasSharing(const Dims& batch, const Dims& bias)
      : matrices(batch_axes(bias).product()), has_queries(bias[batch.size()] != 1) {
    for (int axis = 0; axis < kAxes; ++axis) {
      const int outer = batch.size() - 1 - axis;
      extents_[axis] = outer < 0 ? 1 : batch[outer];
      if (outer >= 0 && bias[outer] != 1) continue;
      shared_axes_ |= 1U << axis;
      sharers *= extents_[axis];
    }
  }

  /// The number of one of the heads that share this matrix.
  [[nodiscard]] PYNEEDLE_INLINE int64_t head(int64_t matrix, int64_t sharer) const {
    int64_t number = 0;
    int64_t step = 1;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      const int64_t extent = extents_[axis];
      if (extent == 1) continue;
      const bool is_shared = (shared_axes_ & (1U << axis)) != 0;
      const int64_t rest = is_shared ? sharer : matrix;
      number += rest % extent * step;
      step *= extent;
      sharer = is_shared ? rest / extent : sharer;
      matrix = is_shared ? matrix : rest / extent;
    }
    return number;
  }

  int64_t matrices = 0;
  /// How many heads share each matrix.
  int64_t sharers = 1;
  /// Whether a matrix has a row for each query, and not one for all.
  bool has_queries = false;

 private:
  static constexpr int kAxes = kMaxRank - 2;

  /// Innermost first.
  int64_t extents_[kAxes] = {};
  unsigned shared_axes_ = 0;
};

}  // namespace pyneedle::attn
