#pragma once

#include "kernels/common/simd.hpp"
#include "launch/submission.hpp"

namespace pyneedle::gemm {

/// Where results go, with the launch's epilogue.
template <typename T>
struct Output {
  T* data;
  const T* bias;
  const T* addend;
  bool relu;

  /// Operand 0, with the record's epilogue.
  static Output of(const Submission& submission) {
    const Epilogue& epilogue = submission.record().epilogue;
    return {submission.data<T>(0), submission.data<T>(epilogue.bias),
            submission.data<T>(epilogue.addend), epilogue.relu};
  }

  /// For one of `parts` products that add up to the result, and are stored in order.
  [[nodiscard]] Output for_part(int64_t part, int64_t parts) const {
    return {data, part == 0 ? bias : nullptr, part == 0 ? addend : data, relu && part + 1 == parts};
  }

  PYNEEDLE_INLINE void store_one(T sum, int64_t offset, int64_t feature) const {
    if (addend != nullptr) sum += addend[offset];
    if (bias != nullptr) sum += bias[feature];
    data[offset] = relu ? simd::relu(sum) : sum;
  }

  template <int Lanes>
  PYNEEDLE_INLINE void store_row(const T* sums, int64_t offset, int64_t bias_offset,
                                 int64_t columns) const {
#pragma nounroll
    for (int64_t i = 0; i < columns; i += Lanes) {
      simd::Vec<T, Lanes> value = simd::load<T, Lanes>(sums + i);
      if (addend != nullptr) value += simd::load<T, Lanes>(addend + offset + i, columns - i);
      if (bias != nullptr) value += simd::load<T, Lanes>(bias + bias_offset + i, columns - i);
      simd::store(data + offset + i, relu ? simd::relu(value) : value, columns - i);
    }
  }
};

}  // namespace pyneedle::gemm
