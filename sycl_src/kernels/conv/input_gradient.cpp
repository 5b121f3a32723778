// Conv's input gradient. Each phase is a stride-1 convolution of the output's gradient with a part
// of the flipped weight. No product is spent on zeros, and every pixel is written once.

#include "kernels/common/dispatch.hpp"
#include "kernels/conv/phases.hpp"
#include "kernels/gemm/cpu.hpp"
#include "kernels/gemm/gpu.hpp"

namespace pyneedle {
namespace {

template <typename T>
struct InputGradient {
  ConvGeometry g;
  const T* grad;
  const T* grad_end;
  const T* weight;
  int64_t height_period;
  int64_t width_period;

  struct Batch {
    const ConvGeometry& g;
    PhaseAxis height;
    PhaseAxis width;
    Patches<T> a;
    PhaseWeight<T> b;
    int64_t rows;
    int64_t depth;
    int64_t bias_offset;  ///< the group's first channel

    [[nodiscard]] PYNEEDLE_INLINE int64_t row_offset(int64_t row) const {
      int64_t pixel = row;
      if (g.height.stride > 1 || g.width.stride > 1) {
        const int64_t line = row / width.patch.positions;
        const int64_t image = line / height.patch.positions;
        const int64_t y = height.phase + (line % height.patch.positions * g.height.stride);
        const int64_t x = width.phase + (row % width.patch.positions * g.width.stride);
        pixel = (((image * g.height.input) + y) * g.width.input) + x;
      }
      return (pixel * g.groups * g.channels) + bias_offset;
    }
  };

  [[nodiscard]] PYNEEDLE_INLINE Batch batch(int64_t index) const {
    const int64_t group = index % g.groups;
    const int64_t phase = index / g.groups;
    const int64_t phases_across = smaller(g.width.stride, g.width.input);
    const PhaseAxis height(g.height, phase / phases_across, height_period);
    const PhaseAxis width(g.width, phase % phases_across, width_period);
    const int64_t all_filters = g.groups * g.filters;
    const int64_t tap_across = g.channels * all_filters;
    const int64_t tap_down = g.width.taps * tap_across;
    const int64_t last_tap = (height.last_tap * tap_down) + (width.last_tap * tap_across);
    return {.g = g,
            .height = height,
            .width = width,
            .a = {grad + (group * g.filters), grad_end, g.filters, all_filters, height.patch,
                  width.patch},
            .b = {weight + last_tap + (group * g.filters), -height_period * tap_down,
                  -width_period * tap_across, width.patch.taps, g.filters, all_filters},
            .rows = g.images * height.patch.positions * width.patch.positions,
            .depth = height.patch.taps * width.patch.taps * g.filters,
            .bias_offset = group * g.channels};
  }
};

void submit_input_gradient(const Submission& submission) {
  const auto& params = submission.params<ConvParams>();
  const ConvGeometry& g = params.geometry;
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const T* grad = submission.data<T>(1);
    const T* weight = submission.data<T>(2);
    const InputGradient<T> problem{g,
                                   grad,
                                   grad + submission.array(1).size(),
                                   weight,
                                   g.height.tap_period(),
                                   g.width.tap_period()};
    gemm::Shape shape = params.product;
    if (!submission.on_gpu_schedule()) return gemm::submit<T>(submission, shape, problem);

    shape.ragged |= !simd::is_aligned(grad) || !simd::is_aligned(weight);
    gemm::gpu::submit<T, PatchReader, PhaseWeightReader>(submission, shape, problem);
  });
}

}  // namespace

const Kernel kConvInputGradient{.name = "conv_input_gradient",
                                .submit = submit_input_gradient,
                                .multiply_adds = conv_work<1, 2>,
                                .fuses = addend_fusion};

}  // namespace pyneedle
