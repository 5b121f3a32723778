// The code behind the steps of a program.
#pragma once

#include <bit>
#include <type_traits>

#include "ptx_program.hpp"

namespace mock_cuda::ptx {

struct Operation {
  Handler handler = nullptr;  // Null if there is no such operation for the type.
  unsigned source_count = 0;
};

// `name` is an opcode without its type, its rounding, .ftz and .sat.
Operation find_arithmetic(std::string_view name, Type type);
// Steps whose rows are the address, the old value, and the sources.
Handler find_atomic(Type type);
Handler find_load(Type type);
Handler find_store(Type type);

// Makes the step's immediate, an FE_ constant, the rounding mode of later steps.
void set_rounding(const Step& step, Warp& warp, Lanes lanes);
void trap(const Step& step, Warp& warp, Lanes lanes);

template <class T>
T from_bits(uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else if constexpr (std::is_same_v<T, bool>) {
    return (bits & 1) != 0;
  } else {
    return static_cast<T>(bits);
  }
}

// Integers are extended by their sign, and a card's float arithmetic has only one NaN.
template <class T>
uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return value != value ? 0x7FFFFFFF : std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

// The lanes of a set, for a range-based loop.
struct EachLane {
  Lanes rest;

  EachLane begin() const { return *this; }
  EachLane end() const { return {0}; }
  bool operator==(const EachLane&) const = default;
  void operator++() { rest &= rest - 1; }
  unsigned operator*() const { return std::countr_zero(rest); }
};

}  // namespace mock_cuda::ptx
