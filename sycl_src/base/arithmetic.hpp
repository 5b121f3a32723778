#pragma once

#include <cstdint>
#include <type_traits>

namespace pyneedle {

using std::int64_t;

template <typename T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

// By value, unlike std::min and std::max: device code may not take a constant's address.
constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t larger(int64_t a, int64_t b) { return a < b ? b : a; }

}  // namespace pyneedle
