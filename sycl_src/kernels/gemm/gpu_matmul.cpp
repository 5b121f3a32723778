#include "kernels/gemm/gpu_matmul.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/gemm/gpu.hpp"
#include "kernels/gemm/problem.hpp"

namespace pyneedle::gemm::gpu {
namespace {

/// Whether some matrix of `array` cannot be read in aligned runs. Its depth is axis `depth_axis`.
bool is_ragged(const Array& array, int depth_axis, int side_axis) {
  const auto off_run = [](int64_t count) { return count % kRun != 0; };
  const Matrix<float> matrix{nullptr, array.stride(depth_axis), array.stride(side_axis)};
  const bool along_depth = runs_along_depth(matrix);
  const int inner = along_depth ? depth_axis : side_axis;
  return array.stride(inner) != 1 || off_run(array.extent(inner)) ||
         off_run(array.stride(along_depth ? side_axis : depth_axis)) ||
         std::ranges::any_of(batch_axes(array.strides()), off_run);
}

}  // namespace

bool are_ragged(const Array& a, const Array& b) {
  return is_ragged(a, -1, -2) || is_ragged(b, -2, -1);
}

Scratch matmul_scratch(const Shape& shape, const Array& a, const Array& /*b*/) {
  return scratch_for(a.device().info(), a.dtype(), shape);
}

void submit_matmul(const Submission& submission) {
  auto shape = submission.params<Shape>();
  const Array& a = submission.array(1);
  const Array& b = submission.array(2);
  const auto batches = [](const Array& array) {
    return Indexer(batch_axes(array.shape()), batch_axes(array.strides()));
  };
  dispatch_float(a.dtype(), [&]<typename T>() {
    const Matrix<T> left{submission.data<T>(1), a.stride(-1), a.stride(-2)};
    const Matrix<T> right{submission.data<T>(2), b.stride(-2), b.stride(-1)};
    const MatmulProblem<T> problem{
        {left, right, shape.rows, shape.depth, shape.columns, 0}, batches(a), batches(b)};
    shape.ragged |= !simd::is_aligned(left.data) || !simd::is_aligned(right.data);
    submit<T, MatrixReader, MatrixReader>(submission, shape, problem);
  });
}

}  // namespace pyneedle::gemm::gpu
