// Conv's output and its weight gradient. Both multiply the input's patches by a plain matrix:
// the patches times the weight, and their transpose times the output's gradient.

#include "kernels/common/dispatch.hpp"
#include "kernels/conv/geometry.hpp"
#include "kernels/conv/patches.hpp"
#include "kernels/gemm/schedule.hpp"

namespace pyneedle {
namespace {

template <typename T>
struct PatchProduct {
  Patches<T> patches;
  gemm::Matrix<T> matrix;
  int64_t rows;
  int64_t depth;
  int64_t filters;
  int64_t bias_offset = 0;  ///< the group's first filter

  [[nodiscard]] PYNEEDLE_INLINE PatchProduct batch(int64_t group) const {
    PatchProduct result = *this;
    result.patches.data += group * patches.channels;
    result.bias_offset = group * filters;
    result.matrix.data += result.bias_offset;
    return result;
  }
  template <int Lanes>
  PYNEEDLE_INLINE void copy_a(const gemm::Block& block, T* to, int64_t pitch) const {
    patches.template copy<Lanes>(block, to, pitch);
  }
  template <int Lanes>
  PYNEEDLE_INLINE void pack_b(const gemm::Block& block, T* to) const {
    // The literal stride lets the compiler drop the transposing path.
    gemm::Matrix<T>{matrix.data, matrix.row_stride, 1}.template pack_panel<Lanes>(block, to);
  }
  [[nodiscard]] PYNEEDLE_INLINE int64_t row_offset(int64_t row) const {
    return (row * matrix.row_stride) + bias_offset;
  }
};

PatchAxis patch_axis(const ConvAxis& axis) {
  return {axis.input, axis.output, axis.taps, -axis.padding, axis.stride, axis.dilation};
}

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
    gemm::submit<T>(
        submission, params.product,
        PatchProduct<T>{patches, matrix, params.product.rows, params.product.depth, g.filters});
  });
}

}  // namespace

const Kernel kConv{"conv", submit_patch_product};
const Kernel kConvWeightGradient{"conv_weight_gradient", submit_patch_product};

}  // namespace pyneedle
