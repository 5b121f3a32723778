#pragma once

// Pointers to float32, bfloat16 or float16, which read and write float32. A kernel that takes these
// serves every mix of those dtypes with one instantiation, beside its plain float and double ones.

#include "kernels/common/dispatch.hpp"
#include "kernels/common/simd.hpp"
#include "launch/submission.hpp"

namespace pyneedle {

template <typename Byte>
struct MixedPointer {
  template <typename Stored>
  using Element = std::conditional_t<std::is_const_v<Byte>, const Stored, Stored>;

  Byte* data = nullptr;
  DType dtype = DType::float32;

  PYNEEDLE_INLINE operator MixedPointer<const std::byte>() const
    requires(!std::is_const_v<Byte>)
  {
    return {data, dtype};
  }

  /// Calls `body` with the typed pointer.
  template <typename Body>
  PYNEEDLE_INLINE auto visit(const Body& body) const {
    if (dtype == DType::bfloat16) return body(reinterpret_cast<Element<BFloat16>*>(data));
    if (dtype == DType::float32) return body(reinterpret_cast<Element<float>*>(data));
    return body(reinterpret_cast<Element<Float16>*>(data));
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t item_bytes() const {
    return dtype == DType::float32 ? 4 : 2;
  }

  PYNEEDLE_INLINE MixedPointer operator+(int64_t count) const {
    return {data + (count * item_bytes()), dtype};
  }
  PYNEEDLE_INLINE MixedPointer& operator+=(int64_t count) { return *this = *this + count; }
  PYNEEDLE_INLINE bool operator==(std::nullptr_t) const { return data == nullptr; }

  PYNEEDLE_INLINE float operator[](int64_t at) const {
    return visit([&](const auto* from) PYNEEDLE_INLINE_LAMBDA { return float(from[at]); });
  }
  PYNEEDLE_INLINE float operator*() const { return (*this)[0]; }
};

using MixedIn = MixedPointer<const std::byte>;
using MixedOut = MixedPointer<std::byte>;

/// `*to = value`, for a pointer of any kind.
template <typename Stored>
PYNEEDLE_INLINE void put(Stored* to, Widened<Stored> value) {
  *to = Stored(value);
}

PYNEEDLE_INLINE void put(MixedOut to, float value) {
  to.visit([&](auto* stored) PYNEEDLE_INLINE_LAMBDA { put(stored, value); });
}

namespace simd {

/// `count`, if given, is how many lanes exist.
template <std::same_as<float> T = float, int N = kLanes<T>, typename Byte, typename... Count>
PYNEEDLE_INLINE Vec<float, N> load(MixedPointer<Byte> from, Count... count) {
  return from.visit([&](const auto* stored) PYNEEDLE_INLINE_LAMBDA -> Vec<float, N> {
    return load<float, N>(stored, count...);
  });
}

template <std::same_as<float> T, int N, typename... Count>
PYNEEDLE_INLINE void store(MixedOut to, Vec<T, N> value, Count... count) {
  to.visit([&](auto* stored) PYNEEDLE_INLINE_LAMBDA { store<T, N>(stored, value, count...); });
}

template <std::same_as<float> T = float, int N = kChunk<T>, typename Byte>
PYNEEDLE_INLINE Vec<float, N> load_aligned(MixedPointer<Byte> from) {
  return from.visit([&](const auto* stored) PYNEEDLE_INLINE_LAMBDA -> Vec<float, N> {
    return load_aligned<float, N>(stored);
  });
}

template <std::same_as<float> T, int N>
PYNEEDLE_INLINE void store_aligned(MixedOut to, Vec<T, N> value) {
  to.visit([&](auto* stored) PYNEEDLE_INLINE_LAMBDA { store_aligned<T, N>(stored, value); });
}

}  // namespace simd

/// How a kernel sees its float operands if they are all of T.
template <typename T>
struct PlainStorage {
  using Real = T;
  using In = const T*;
  using Out = T*;

  static Out at(const Submission& submission, int operand) { return submission.data<T>(operand); }
};

/// How it sees them if any has 16 bits.
struct MixedStorage {
  using Real = float;
  using In = MixedIn;
  using Out = MixedOut;

  static Out at(const Submission& submission, int operand) {
    auto* const data = submission.data<std::byte>(operand);
    return data == nullptr ? Out() : Out{data, submission.array(operand).dtype()};
  }
};

inline bool has_narrow_operand(const Launch& record) {
  return std::ranges::any_of(record.operands, [](const Operand& operand) {
    return operand.array && is_narrow(operand.array.dtype());
  });
}

/// Calls `body.template operator()<Storage>()`. `dtype` is that of any float operand.
template <typename Body>
void dispatch_storage(const Submission& submission, DType dtype, const Body& body) {
  if (computed_in(dtype) == DType::float32 && has_narrow_operand(submission.record())) {
    body.template operator()<MixedStorage>();
  } else {
    dispatch_float(dtype, [&]<typename T>() { body.template operator()<PlainStorage<T>>(); });
  }
}

}  // namespace pyneedle
