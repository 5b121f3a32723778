#include "kernels/gemm/tensor_matmul.hpp"

#include "kernels/gemm/problem.hpp"
#include "kernels/gemm/tensor.hpp"

namespace pyneedle::gemm::tensor {

struct MatmulProblem {
  struct Batch {
    Matrix a;
    Matrix b;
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

void submit_matmul(const Submission& submission, const Shape& shape) {
  const Array& a = submission.array(1);
  const Array& b = submission.array(2);
  const auto batches = [](const Array& array) {
    return Indexer(batch_axes(array.shape()), batch_axes(array.strides()));
  };
  const Matrix left{MixedStorage::at(submission, 1), a.stride(-1), a.stride(-2)};
  const Matrix right{MixedStorage::at(submission, 2), b.stride(-2), b.stride(-1)};
  const MatmulProblem problem{
      {left, right, shape.rows, shape.depth, shape.columns, 0}, batches(a), batches(b)};
  submit<MatrixReader, MatrixReader>(submission, shape, problem, shape.factors);
}

}  // namespace pyneedle::gemm::tensor
