// Conv's output and its weight gradient. Both multiply the input's patches by a plain matrix:
// the patches times the weight, and their transpose times the output's gradient.

#include "kernels/common/dispatch.hpp"
#include "kernels/conv/gpu.hpp"
#include "kernels/conv/record.hpp"
#include "kernels/gemm/cpu.hpp"
#include "kernels/gemm/gpu.hpp"

namespace pyneedle {
namespace {

template <typename T>
struct PatchProduct {
  Patches<T> a;
  gemm::Matrix<T> b;
  int64_t rows;
  int64_t depth;
  int64_t filters;
  int64_t bias_offset = 0;  ///< the group's first filter

  [[nodiscard]] PYNEEDLE_INLINE PatchProduct batch(int64_t group) const {
    PatchProduct result = *this;
    result.a.data += group * a.channels;
    result.bias_offset = group * filters;
    // The literal stride lets the compiler drop the transposing paths.
    result.b = {b.data + result.bias_offset, b.row_stride, 1};
    return result;
  }
  [[nodiscard]] PYNEEDLE_INLINE int64_t row_offset(int64_t row) const {
    return (row * b.row_stride) + bias_offset;
  }
};

void submit_patch_product(const Submission& submission) {
  const auto& params = submission.params<ConvParams>();
  const ConvGeometry& g = params.geometry;
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const T* x = submission.data<T>(1);
    const Patches<T> patches{x,
                             x + submission.array(1).size(),
                             g.channels,
                             g.groups * g.channels,
                             patch_axis(g.height),
                             patch_axis(g.width)};
    const gemm::Matrix<T> matrix{submission.data<T>(2), g.groups * g.filters, 1};
    gemm::Shape shape = params.product;
    const PatchProduct<T> problem{patches, matrix, shape.rows, shape.depth, g.filters};
    if (!submission.on_gpu_schedule()) return gemm::submit<T>(submission, shape, problem);

    using gemm::gpu::MatrixReader;
    shape.ragged |= !simd::is_aligned(x) || !simd::is_aligned(matrix.data);
    if (shape.a_transposed) {
      gemm::gpu::submit<T, TransposedPatchReader, MatrixReader>(submission, shape, problem);
    } else {
      gemm::gpu::submit<T, PatchReader, MatrixReader>(submission, shape, problem);
    }
  });
}

}  // namespace

const Kernel kConv{.name = "conv",
                   .submit = submit_patch_product,
                   .multiply_adds = conv_work<0, 2>,
                   .fuses = product_fusion};
const Kernel kConvWeightGradient{.name = "conv_weight_gradient",
                                 .submit = submit_patch_product,
                                 .multiply_adds = conv_work<2, 0>,
                                 .fuses = addend_fusion};

}  // namespace pyneedle
