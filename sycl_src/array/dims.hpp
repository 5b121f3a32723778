#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <ostream>
#include <span>

#include "base/arithmetic.hpp"
#include "base/errors.hpp"

namespace pyneedle {

inline constexpr int kMaxRank = 8;

/// A shape, strides or a list of axes: up to kMaxRank numbers, held inline.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }

  static Dims of(std::span<const int64_t> values) {
    Dims dims;
    for (const int64_t value : values) dims.push_back(value);
    return dims;
  }

  static Dims filled(int count, int64_t value) {
    Dims dims;
    for (int i = 0; i < count; ++i) dims.push_back(value);
    return dims;
  }

  /// 0, 1, ..., count - 1.
  static Dims iota(int count) {
    Dims dims;
    for (int i = 0; i < count; ++i) dims.push_back(i);
    return dims;
  }

  void push_back(int64_t value) {
    if (size_ == kMaxRank) fail("a tensor can have at most ", kMaxRank, " axes");
    values_[size_++] = value;
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  int64_t& operator[](int64_t i) { return values_[i]; }
  int64_t operator[](int64_t i) const { return values_[i]; }
  int64_t& back() { return values_[size_ - 1]; }
  [[nodiscard]] int64_t back() const { return values_[size_ - 1]; }
  int64_t* begin() { return values_.data(); }
  int64_t* end() { return values_.data() + size_; }
  [[nodiscard]] const int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const int64_t* end() const { return values_.data() + size_; }

  [[nodiscard]] Dims first(int count) const {
    Dims dims = *this;
    dims.size_ = count;
    return dims;
  }

  /// The values at `positions`, in that order.
  [[nodiscard]] Dims at(const Dims& positions) const {
    Dims dims;
    for (const int64_t position : positions) dims.push_back(values_[position]);
    return dims;
  }

  /// Unchecked: for a shape that `checked_size` has passed.
  [[nodiscard]] int64_t product() const {
    int64_t result = 1;
    for (const int64_t value : *this) result *= value;
    return result;
  }

  friend bool operator==(const Dims& a, const Dims& b) { return std::ranges::equal(a, b); }

  friend std::ostream& operator<<(std::ostream& out, const Dims& dims) {
    out << '(';
    for (int i = 0; i < dims.size(); ++i) out << (i > 0 ? ", " : "") << dims[i];
    return out << (dims.size() == 1 ? ",)" : ")");
  }

 private:
  std::array<int64_t, kMaxRank> values_{};
  int size_ = 0;
};

}  // namespace pyneedle
