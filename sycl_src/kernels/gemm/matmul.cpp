#include "kernels/gemm/matmul.hpp"

#include "array/promotion.hpp"
#include "kernels/common/dispatch.hpp"
#include "kernels/gemm/cpu.hpp"
#include "kernels/gemm/cpu_unpacked.hpp"
#include "kernels/gemm/gpu_matmul.hpp"
#include "launch/opcodes.hpp"

namespace pyneedle {
namespace {

enum class Method : std::uint8_t { packed, small, thin };

Method method_for(const gemm::Shape& shape, const Array& a, const Array& b) {
  const DeviceInfo& device = a.device().info();
  if (shape.batches * shape.rows * shape.columns == 0) {
    return Method::packed;
  }
  if (gemm::small::suits(device, shape, a, b)) return Method::small;
  return gemm::thin::suits(shape, a, b) ? Method::thin : Method::packed;
}

Scratch scratch_for(const gemm::Shape& shape, const Array& a, const Array& b) {
  const DeviceInfo& device = a.device().info();
  if (device.schedule == Schedule::gpu) return gemm::gpu::matmul_scratch(shape, a, b);
  const Method method = method_for(shape, a, b);
  if (method == Method::packed) return gemm::scratch_for(device, a.dtype(), shape);
  return method == Method::thin ? gemm::thin::scratch_for(device, shape, a, b) : Scratch();
}

void submit_matmul(const Submission& submission) {
  if (submission.on_gpu_schedule()) return gemm::gpu::submit_matmul(submission);
  const auto& shape = submission.params<gemm::Shape>();
  const Array& a = submission.array(1);
  const Array& b = submission.array(2);
  const auto batches = [](const Array& array) {
    return Indexer(batch_axes(array.shape()), batch_axes(array.strides()));
  };
  const Method method = method_for(shape, a, b);
  dispatch_float(a.dtype(), [&]<typename T>() {
    gemm::Matrix<T> left{submission.data<T>(1), a.stride(-2), a.stride(-1)};
    if (method == Method::packed && shape.a_transposed) {
      std::swap(left.row_stride, left.column_stride);
    }
    const gemm::Matrix<T> right{submission.data<T>(2), b.stride(-2), b.stride(-1)};
    const gemm::MatmulProblem<T> problem{
        {left, right, shape.rows, shape.depth, shape.columns, 0}, batches(a), batches(b)};
    if (method == Method::small) {
      gemm::small::submit<T>(submission, shape, problem);
    } else if (method == Method::thin) {
      gemm::thin::submit<T>(submission, shape, problem);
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

  const bool only_scales = depth == 1 && smaller(a.extent(-2), columns) == 1;
  if (only_scales && fused.allows_split() && !fused.addend) {
    const std::array<Argument, 2> factors{as_dtype(a, dtype), as_dtype(b, dtype)};
    return elementwise(Opcode::multiply, factors, result);
  }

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
                          .ragged = gemm::gpu::are_ragged(left, right)};
  Launch record{.kernel = &kMatmul,
                .params = Params(shape),
                .operands = {writes(result), reads(left), reads(right)},
                .scratch = scratch_for(shape, left, right)};
  fused.attach_to(record);
  launch(std::move(record));
  return result;
}

}  // namespace pyneedle
