// Conv's input gradient. The input pixels that share a remainder by the stride (a phase) are all
// reached by the same taps, so each phase is a stride-1 convolution of the output's gradient with
// a part of the flipped weight. No product is spent on zeros, and every pixel is written once.

#include "kernels/common/dispatch.hpp"
#include "kernels/conv/geometry.hpp"
#include "kernels/conv/patches.hpp"
#include "kernels/gemm/schedule.hpp"

namespace pyneedle {
namespace {

/// One phase along one axis. Its tap `t` is the weight's tap `last_tap - t * tap_period`.
struct PhaseAxis {
  PatchAxis patch;
  int64_t phase;
  int64_t last_tap;
  int64_t tap_period;

  PYNEEDLE_INLINE PhaseAxis(const ConvAxis& axis, int64_t remainder, int64_t period)
      : phase(remainder), last_tap(axis.taps - 1), tap_period(period) {
    const auto distance = [&] { return phase + axis.padding - (last_tap * axis.dilation); };
#pragma nounroll
    while (last_tap >= 0 && distance() % axis.stride != 0) --last_tap;
    patch = {.extent = axis.output,
             .positions = ceil_div(axis.input - phase, axis.stride),
             .taps = last_tap < 0 ? 0 : (last_tap / period) + 1,
             .origin = distance() / axis.stride,
             .step = 1,
             .tap_step = period * axis.dilation / axis.stride};
  }
};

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
    Patches<T> patches;
    const T* weight;
    int64_t rows;
    int64_t depth;
    int64_t bias_offset;  ///< the group's first channel

    template <int Lanes>
    PYNEEDLE_INLINE void copy_a(const gemm::Block& block, T* to, int64_t pitch) const {
      patches.template copy<Lanes>(block, to, pitch);
    }

    /// B has a row for each tap and filter: each tap's weight matrix, transposed.
    template <int Lanes>
    PYNEEDLE_INLINE void pack_b(const gemm::Block& block, T* to) const {
      const int64_t all_filters = g.groups * g.filters;
#pragma nounroll
      for (int64_t done = 0; done < block.rows;) {
        const int64_t tap = (block.row + done) / g.filters;
        const int64_t filter = (block.row + done) % g.filters;
        const int64_t count = smaller(g.filters - filter, block.rows - done);
        const int64_t y = height.last_tap - (tap / width.patch.taps * height.tap_period);
        const int64_t x = width.last_tap - (tap % width.patch.taps * width.tap_period);
        const gemm::Matrix<T> transposed{
            weight + (((y * g.width.taps) + x) * g.channels * all_filters), 1, all_filters};
        transposed.template pack_panel<Lanes>({filter, count, block.column, block.columns},
                                              to + (done * round_up(block.columns, Lanes)));
        done += count;
      }
    }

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
    return {.g = g,
            .height = height,
            .width = width,
            .patches = {grad + (group * g.filters), grad_end, g.filters, g.groups * g.filters,
                        height.patch, width.patch},
            .weight = weight + (group * g.filters),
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
    gemm::submit<T>(
        submission, params.product,
        InputGradient<T>{g, grad, grad + submission.array(1).size(), submission.data<T>(2),
                         g.height.tap_period(), g.width.tap_period()});
  });
}

}  // namespace

const Kernel kConvInputGradient{"conv_input_gradient", submit_input_gradient};

}  // namespace pyneedle
