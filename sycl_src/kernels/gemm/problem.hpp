#pragma once

// The operands of a plain, batched matrix product, as every kernel of matmul sees them.

#include "kernels/common/strided.hpp"
#include "kernels/gemm/matrix.hpp"

namespace pyneedle::gemm {

/// Indexer::offset, unrolled: a GPU copies an argument to the stack to index it at run time.
PYNEEDLE_INLINE int64_t batch_offset(const Indexer& batches, int64_t index) {
  if constexpr (!kCompilingForGpu) return batches.offset(index);
  int64_t offset = 0;
#pragma unroll
  for (int axis = kMaxRank - 3; axis > 0; --axis) {
    if (axis >= batches.rank) continue;
    offset += index % batches.shape[axis] * batches.strides[axis];
    index /= batches.shape[axis];
  }
  return offset + (index * batches.strides[0]);
}

template <typename T>
struct MatmulProblem {
  struct Batch {
    Matrix<T> a;
    Matrix<T> b;
    int64_t rows;
    int64_t depth;
    int64_t columns;
    int64_t first_row;
    int64_t bias_offset = 0;

    [[nodiscard]] PYNEEDLE_INLINE int64_t row_offset(int64_t row) const {
      return (first_row + row) * columns;
    }
  };

  Batch first;
  Indexer a_batches;
  Indexer b_batches;

  [[nodiscard]] PYNEEDLE_INLINE Batch batch(int64_t index) const {
    Batch result = first;
    result.a.data += batch_offset(a_batches, index);
    result.b.data += batch_offset(b_batches, index);
    result.first_row = index * first.rows;
    return result;
  }
};

}  // namespace pyneedle::gemm
