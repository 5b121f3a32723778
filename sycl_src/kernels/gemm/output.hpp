#pragma once

#include "kernels/gemm/factors.hpp"

namespace pyneedle::gemm {

/// Where results go, with the launch's epilogue.
template <typename T>
struct Output {
  using Storage = std::conditional_t<std::is_same_v<T, Mixed>, MixedStorage, PlainStorage<T>>;
  using In = typename Storage::In;
  using Value = Sum<T>;

  typename Storage::Out data;
  In bias;
  In addend;
  bool relu;

  /// Operand 0, with the record's epilogue.
  static Output of(const Submission& submission) {
    const Epilogue& epilogue = submission.record().epilogue;
    return {Storage::at(submission, 0), Storage::at(submission, epilogue.bias),
            Storage::at(submission, epilogue.addend), epilogue.relu};
  }

  /// Plain sums, with no epilogue.
  static PYNEEDLE_INLINE Output to_sums(Value* sums) {
    if constexpr (std::is_same_v<T, Mixed>) {
      return {MixedOut{reinterpret_cast<std::byte*>(sums), DType::float32}};
    } else {
      return {sums};
    }
  }

  /// For one of `parts` products that add up to the result, and are stored in order.
  [[nodiscard]] Output for_part(int64_t part, int64_t parts) const {
    return {data, part == 0 ? bias : nullptr, part == 0 ? addend : data, relu && part + 1 == parts};
  }

  PYNEEDLE_INLINE void store_one(Value sum, int64_t offset, int64_t feature) const {
    if (bias != nullptr) sum += bias[feature];
    if (addend != nullptr) sum += addend[offset];
    put(data + offset, relu ? simd::relu(sum) : sum);
  }

  template <int Lanes>
  PYNEEDLE_INLINE void store_row(const Value* sums, int64_t offset, int64_t bias_offset,
                                 int64_t columns) const {
#pragma nounroll
    for (int64_t i = 0; i < columns; i += Lanes) {
      const int64_t count = columns - i;
      simd::Vec<Value, Lanes> value = simd::load<Value, Lanes>(sums + i);
      if (bias != nullptr) value += simd::load<Value, Lanes>(bias + (bias_offset + i), count);
      if (addend != nullptr) value += simd::load<Value, Lanes>(addend + (offset + i), count);
      simd::store(data + (offset + i), relu ? simd::relu(value) : value, count);
    }
  }
};

}  // namespace pyneedle::gemm
