#include "kernels/gemm/matmul.hpp"

#include "array/promotion.hpp"
#include "kernels/elementwise/record.hpp"
#include "kernels/gemm/cpu_chained.hpp"
#include "kernels/gemm/cpu_unpacked.hpp"
#include "kernels/gemm/gpu_matmul.hpp"
#include "kernels/gemm/slabs.hpp"
#include "kernels/gemm/tensor_path.hpp"
#include "launch/opcodes.hpp"
#include "launch/slicing.hpp"

namespace pyneedle {
namespace {

enum class Method : std::uint8_t { packed, small, thin };

/// The operands have the same batch axes.
gemm::Shape sides_of(const Array& a, const Array& b) {
  return {.batches = batch_axes(a.shape()).product(),
          .rows = a.extent(-2),
          .columns = b.extent(-1),
          .depth = a.extent(-1),
          .a_transposed = a.stride(-2) == 1 && a.stride(-1) != 1};
}

Method method_for(const gemm::Shape& shape, const Array& a, const Array& b) {
  const DeviceInfo& device = a.device().info();
  if (shape.result_size() == 0) return Method::packed;
  if (gemm::small::suits(device, shape, a, b)) return Method::small;
  return gemm::thin::suits(shape, a, b) ? Method::thin : Method::packed;
}

Scratch scratch_for(DType dtype, const gemm::Shape& shape, const Array& a, const Array& b) {
  const DeviceInfo& device = a.device().info();
  if (device.schedule == Schedule::gpu) return gemm::gpu::matmul_scratch(shape, a, b);
  const Method method = method_for(shape, a, b);
  if (method == Method::packed) return gemm::scratch_for(device, dtype, shape);
  return method == Method::thin ? gemm::thin::scratch_for(device, dtype, shape, a, b) : Scratch();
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
  gemm::dispatch_product(submission, shape.factors, [&]<typename T>() {
    gemm::Matrix<T> left{gemm::source<T>(submission, 1, shape.factors), a.stride(-2), a.stride(-1)};
    if (method == Method::packed && shape.a_transposed) {
      std::swap(left.row_stride, left.column_stride);
    }
    const gemm::Matrix<T> right{gemm::source<T>(submission, 2, shape.factors), b.stride(-2),
                                b.stride(-1)};
    const gemm::MatmulProblem<T> problem{
        {left, right, shape.rows, shape.depth, shape.columns, 0}, batches(a), batches(b)};
    if constexpr (std::is_same_v<T, gemm::Mixed>) {
      if (submission.record().epilogue.chain)
        return gemm::submit_chained(submission, shape, problem);
    }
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

Fusion matmul_fusion(const Launch& record) {
  Fusion fusion = product_fusion(record);
  // With scratch, either of these would change how the depth is split, and so the sums' order.
  if (record.device().info().schedule == Schedule::gpu || record.scratch.most() > 0) return fusion;
  const Array& a = record.array(1);
  const Array& b = record.array(2);
  fusion.narrows_result = a.dtype() != DType::float64;
  fusion.chain = fusion.narrows_result && method_for(sides_of(a, b), a, b) == Method::packed;
  return fusion;
}

/// By batch, or else by the result's rows or along the depth.
Cuts matmul_cuts(const Launch& record) {
  const Array& out = record.array(0);
  const Array& a = record.array(1);
  const int addend = record.epilogue.addend;
  const int64_t rows = out.size() / out.extent(-1);
  const auto outer = first_long_axis(out, out.rank() - 1);
  if (const auto batch = first_long_axis(a, a.rank() - 2)) {
    return {Cut(record, {{0, *batch}, {1, *batch}, {2, *batch}, {addend, *batch}}, rows)};
  }
  Cuts cuts;
  if (outer) cuts.push_back(Cut(record, {{0, *outer}, {1, a.rank() - 2}, {addend, *outer}}, rows));
  if (!record.epilogue.relu) {
    cuts.push_back(Cut(record, {{0, Cut::kSummed}, {1, a.rank() - 1}, {2, a.rank() - 2}}));
  }
  return cuts;
}

void adapt_matmul(Launch& slice, int64_t /*before*/) {
  const auto& whole = slice.params.as<gemm::Shape>();
  gemm::Shape shape = sides_of(slice.array(1), slice.array(2));
  shape.may_split = whole.may_split;
  shape.ragged = whole.ragged || gemm::gpu::are_ragged(slice.array(1), slice.array(2));
  shape.factors = whole.factors;
  shape.tf32 = whole.tf32;
  slice.params = Params(shape);
  add_to_earlier_slices(slice);
}

constexpr Slicing kSlicing{
    .cuts = matmul_cuts, .adapt = adapt_matmul, .elementwise = &kElementwise};

const Kernel kMatmul{.name = "matmul",
                     .submit = submit_matmul,
                     .multiply_adds = matmul_work,
                     .fuses = matmul_fusion,
                     .slicing = &kSlicing};

/// Integers beside floats are promoted. A bias or an addend counts only if it is float64.
DType promoted_dtype(const Array& a, const Array& b, const Fused& fused) {
  const Array* floats = is_floating(a.dtype()) ? &a : &b;
  const DType computed = float_dtype("matmul", {floats, &fused.bias, &fused.addend});
  return computed == DType::float64 ? computed : promote(a.dtype(), b.dtype(), a.device());
}

}  // namespace

Array matmul(const Array& a, const Array& b, const Fused& fused, const Precision& precision) {
  if (a.rank() < 2 || b.rank() < 2 || a.extent(-1) != b.extent(-2)) {
    fail("matmul cannot multiply shapes ", a.shape(), " and ", b.shape(),
         ": it needs (..., m, k) and (..., k, n)");
  }
  const ProductDtypes dtypes("matmul", precision, promoted_dtype(a, b, fused));
  // The GPU schedule's float32 kernels read and write nothing else.
  const bool is_plain = a.device().info().schedule == Schedule::gpu && !is_narrow(dtypes.factors);
  const auto as_factor = [&](const Array& array) {
    return is_plain ? as_dtype(array, dtypes.factors) : gemm::as_factor(array, dtypes.factors);
  };
  const int64_t depth = a.extent(-1);
  const int64_t columns = b.extent(-1);
  Dims batch = broadcast_shapes(batch_axes(a.shape()), batch_axes(b.shape()));
  const Dims result_shape = with_matrix_axes(batch, a.extent(-2), columns);
  if (is_plain && dtypes.factors == DType::float32 && gemm::takes_slabs(a, b, fused)) {
    return as_dtype(gemm::matmul_in_slabs(a, b, fused, result_shape), dtypes.result);
  }
  Array result = Array::empty(a.device(), result_shape, is_plain ? dtypes.factors : dtypes.result);

  const bool only_scales = depth == 1 && smaller(a.extent(-2), columns) == 1;
  const bool converts =
      dtypes.result != dtypes.factors ||
      (is_narrow(dtypes.factors) && wider(a.dtype(), b.dtype()) != dtypes.factors);
  if (only_scales && fused.allows_split() && !fused.addend && !converts) {
    const std::array<Argument, 2> factors{as_dtype(a, dtypes.factors), as_dtype(b, dtypes.factors)};
    return elementwise(Opcode::multiply, factors, result);
  }

  Array left = as_factor(a);
  if (b.rank() == 2) {
    // One tall product packs b once, where a batch of short ones would pack it for each.
    if (auto tall = left.view_as({batch.product() * a.extent(-2), depth})) {
      left = *tall;
      batch = {};
    }
  }
  left = left.broadcast_to(with_matrix_axes(batch, left.extent(-2), depth));
  const Array right = as_factor(b).broadcast_to(with_matrix_axes(batch, depth, columns));

  gemm::Shape shape = sides_of(left, right);
  shape.may_split = fused.allows_split();
  shape.ragged = gemm::gpu::are_ragged(left, right);
  shape.factors = dtypes.factors;
  shape.tf32 = dtypes.factors == DType::float32 && gemm::tensor::uses_tf32(a.device());
  Launch record{.kernel = &kMatmul,
                .params = Params(shape),
                .operands = {writes(result), reads(left), reads(right)},
                .scratch = scratch_for(result.dtype(), shape, left, right)};
  fused.attach_to(record);
  launch(std::move(record));
  return as_dtype(result, dtypes.result);
}

}  // namespace pyneedle
