#pragma once

// A Chain's operands, as a kernel sees them.

#include "kernels/common/fast_divisor.hpp"
#include "kernels/common/mixed.hpp"
#include "launch/chain.hpp"

namespace pyneedle {

/// A place in the result, or a distance within it.
struct ChainPlace {
  int64_t batch;
  int64_t row;
  int64_t column;
};

struct ChainInput {
  const std::byte* data;
  int64_t batch_stride;
  int64_t row_stride;
  /// 0 or 1.
  int column_stride;
  DType dtype;

  [[nodiscard]] PYNEEDLE_INLINE int64_t offset_at(const ChainPlace& place) const {
    return (place.batch * batch_stride) + (place.row * row_stride) + (place.column * column_stride);
  }

  /// Calls `body` with the typed pointer.
  template <typename Body>
  PYNEEDLE_INLINE auto visit(const Body& body) const {
    if (dtype == DType::boolean || dtype == DType::uint8) {
      return body(reinterpret_cast<const std::uint8_t*>(data));
    }
    return MixedIn{data, dtype}.visit(body);
  }
};

struct ChainOperands {
  static constexpr int kMaxInputs = Expression::kMaxInputs - 1;

  /// Those after the kernel's own results.
  ChainInput inputs[kMaxInputs] = {};
  MixedOut result;
  MixedOut second_result;
  FastDivisor rows;
  FastDivisor columns;

  explicit ChainOperands(const Submission& submission)
      : result(MixedStorage::at(submission, submission.record().kernel->roles.result)) {
    const Chain& chain = *submission.record().epilogue.chain;
    rows = FastDivisor(chain.rows);
    columns = FastDivisor(chain.columns);
    const int count = chain.expression.inputs - 1;
    for (int i = 0; i < count; ++i) {
      const Array& array = submission.array(chain.first_operand + i);
      inputs[i] = {array.data(), array.stride(0), array.stride(1),
                   static_cast<int>(array.stride(2)), array.dtype()};
    }
    if (chain.expression.second_result) {
      second_result = MixedStorage::at(submission, chain.first_operand + count);
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE ChainPlace locate(int64_t offset) const {
    const int64_t column = columns.peel(offset);
    const int64_t row = rows.peel(offset);
    return {offset, row, column};
  }
};

}  // namespace pyneedle
