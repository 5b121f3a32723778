#include "kernels/gemm/matmul.hpp"

#include "array/promotion.hpp"
#include "kernels/common/dispatch.hpp"
#include "kernels/common/strided.hpp"
#include "kernels/gemm/cpu.hpp"
#include "kernels/gemm/gpu.hpp"

namespace pyneedle {
namespace {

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
    gemm::Matrix<T> a;
    gemm::Matrix<T> b;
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

/// Whether some matrix of `array` cannot be read in aligned runs. Its depth is axis `depth_axis`.
bool is_ragged(const Array& array, int depth_axis, int side_axis) {
  const auto off_run = [](int64_t count) { return count % gemm::gpu::kRun != 0; };
  const gemm::Matrix<float> matrix{nullptr, array.stride(depth_axis), array.stride(side_axis)};
  const bool along_depth = gemm::gpu::runs_along_depth(matrix);
  const int inner = along_depth ? depth_axis : side_axis;
  return array.stride(inner) != 1 || off_run(array.extent(inner)) ||
         off_run(array.stride(along_depth ? side_axis : depth_axis)) ||
         std::ranges::any_of(batch_axes(array.strides()), off_run);
}

void submit_matmul(const Submission& submission) {
  auto shape = submission.params<gemm::Shape>();
  const Array& a = submission.array(1);
  const Array& b = submission.array(2);
  const auto batches = [](const Array& array) {
    return Indexer(batch_axes(array.shape()), batch_axes(array.strides()));
  };
  dispatch_float(a.dtype(), [&]<typename T>() {
    gemm::Matrix<T> left{submission.data<T>(1), a.stride(-2), a.stride(-1)};
    if (shape.a_transposed || submission.on_gpu_schedule()) {
      std::swap(left.row_stride, left.column_stride);
    }
    const gemm::Matrix<T> right{submission.data<T>(2), b.stride(-2), b.stride(-1)};
    const MatmulProblem<T> problem{
        {left, right, shape.rows, shape.depth, shape.columns, 0}, batches(a), batches(b)};
    if (submission.on_gpu_schedule()) {
      using gemm::gpu::MatrixReader;
      shape.ragged |= !simd::is_aligned(left.data) || !simd::is_aligned(right.data);
      gemm::gpu::submit<T, MatrixReader, MatrixReader>(submission, shape, problem);
    } else {
      gemm::submit<T>(submission, shape, problem);
    }
  });
}

double matmul_work(const Launch& record) {
  return for_each_element(record, 0, record.array(1).extent(-1));
}

const Kernel kMatmul{.name = "matmul",
                     .submit = submit_matmul,
                     .multiply_adds = matmul_work,
                     .fuses = product_fusion};

}  // namespace

Array matmul(const Array& a, const Array& b, const Fused& fused) {
  if (a.rank() < 2 || b.rank() < 2 || a.extent(-1) != b.extent(-2)) {
    fail("matmul cannot multiply shapes ", a.shape(), " and ", b.shape(),
         ": it needs (..., m, k) and (..., k, n)");
  }
  // Integers beside floats are promoted.
  const Array* floats = is_floating(a.dtype()) ? &a : &b;
  const DType dtype = wider(float_dtype("matmul", {floats, &fused.bias, &fused.addend}),
                            promote(a.dtype(), b.dtype(), a.device()));
  const int64_t depth = a.extent(-1);
  const int64_t columns = b.extent(-1);
  Dims batch = broadcast_shapes(batch_axes(a.shape()), batch_axes(b.shape()));
  const Dims result_shape = with_matrix_axes(batch, a.extent(-2), columns);
  Array result = Array::empty(a.device(), result_shape, dtype);

  Array left = as_dtype(a, dtype);
  if (b.rank() == 2) {
    // One tall product packs b once, where a batch of short ones would pack it for each.
    if (auto tall = left.view_as({batch.product() * a.extent(-2), depth})) {
      left = *tall;
      batch = {};
    }
  }
  left = left.broadcast_to(with_matrix_axes(batch, left.extent(-2), depth));
  const Array right = as_dtype(b, dtype).broadcast_to(with_matrix_axes(batch, depth, columns));

  const gemm::Shape shape{.batches = batch.product(),
                          .rows = left.extent(-2),
                          .columns = columns,
                          .depth = depth,
                          .a_transposed = left.stride(-2) == 1 && left.stride(-1) != 1,
                          .may_split = fused.allows_split(),
                          .ragged = is_ragged(left, -1, -2) || is_ragged(right, -2, -1)};
  Launch record{.kernel = &kMatmul,
                .params = Params(shape),
                .operands = {writes(result), reads(left), reads(right)},
                .scratch = gemm::scratch_for(a.device().info(), dtype, shape)};
  fused.attach_to(record);
  launch(std::move(record));
  return result;
}

}  // namespace pyneedle
