#include "kernels/gemm/gpu_matmul.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/gemm/gpu.hpp"
#include "kernels/gemm/problem.hpp"
#include "kernels/gemm/tensor.hpp"

namespace pyneedle::gemm::gpu {
namespace {

/// Whether some matrix of `array` cannot be read in aligned runs. Its depth is axis `depth_axis`.
bool is_ragged(const Array& array, int depth_axis, int side_axis, int run) {
  const auto off_run = [&](int64_t count) { return count % run != 0; };
  const Matrix<float> matrix{nullptr, array.stride(depth_axis), array.stride(side_axis)};
  const bool along_depth = runs_along_depth(matrix);
  const int inner = along_depth ? depth_axis : side_axis;
  return array.stride(inner) != 1 || off_run(array.extent(inner)) ||
         off_run(array.stride(along_depth ? side_axis : depth_axis)) ||
         std::ranges::any_of(batch_axes(array.strides()), off_run);
}

bool are_ragged(const Array& a, const Array& b, int run) {
  return is_ragged(a, -1, -2, run) || is_ragged(b, -2, -1, run);
}

/// Runs of 16-bit factors are longer.
Shape for_its_factors(Shape shape, const Array& a, const Array& b) {
  if (is_narrow(shape.factors)) shape.ragged = are_ragged(a, b, tensor::run_for(shape.factors));
  return shape;
}

bool takes_tensor_cores(const Shape& shape) {
  return is_narrow(shape.factors) || tensor::takes_tf32(shape);
}

template <typename T>
MatmulProblem<T> problem_of(const Submission& submission, const Shape& shape) {
  const Array& a = submission.array(1);
  const Array& b = submission.array(2);
  const auto batches = [](const Array& array) {
    return Indexer(batch_axes(array.shape()), batch_axes(array.strides()));
  };
  const Matrix<T> left{source<T>(submission, 1, shape.factors), a.stride(-1), a.stride(-2)};
  const Matrix<T> right{source<T>(submission, 2, shape.factors), b.stride(-2), b.stride(-1)};
  return {{left, right, shape.rows, shape.depth, shape.columns, 0}, batches(a), batches(b)};
}

}  // namespace

bool are_ragged(const Array& a, const Array& b) { return are_ragged(a, b, kRun); }

Scratch matmul_scratch(const Shape& shape, const Array& a, const Array& b) {
  if (!takes_tensor_cores(shape)) return scratch_for(a.device().info(), a.dtype(), shape);
  return tensor::scratch_for(a.device(), shape.factors, for_its_factors(shape, a, b));
}

void submit_matmul(const Submission& submission) {
  const Array& a = submission.array(1);
  const Array& b = submission.array(2);
  Shape shape = for_its_factors(submission.params<Shape>(), a, b);
  shape.ragged |= !simd::is_aligned(a.data()) || !simd::is_aligned(b.data());
  if (takes_tensor_cores(shape)) {
    return tensor::submit<tensor::MatrixReader, tensor::MatrixReader>(
        submission, shape, problem_of<Mixed>(submission, shape), shape.factors);
  }
  dispatch_float(a.dtype(), [&]<typename T>() {
    submit<T, MatrixReader, MatrixReader>(submission, shape, problem_of<T>(submission, shape));
  });
}

}  // namespace pyneedle::gemm::gpu
