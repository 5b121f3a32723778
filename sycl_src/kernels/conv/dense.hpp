#pragma once

#include "kernels/gemm/output.hpp"

namespace pyneedle {

/// A dense operand from some element on. Its values are read as they are stored, and not rounded.
template <typename T>
struct Dense {
  using Storage = typename gemm::Output<T>::Storage;

  typename Storage::In data;
  /// The elements that are left of the array.
  int64_t size;

  static Dense of(const Submission& submission, int operand) {
    return {Storage::at(submission, operand), submission.array(operand).size()};
  }

  [[nodiscard]] PYNEEDLE_INLINE Dense from(int64_t offset) const {
    return {data + offset, size - offset};
  }

  /// Calls `body(first, end)` with pointers whose loads take no branch.
  template <typename Body>
  PYNEEDLE_INLINE void visit(const Body& body) const {
    gemm::visit(data, [&](const auto* first) PYNEEDLE_INLINE_LAMBDA { body(first, first + size); });
  }
};

}  // namespace pyneedle
