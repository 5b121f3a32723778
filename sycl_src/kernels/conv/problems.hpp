#pragma once

// Conv's three directions as Problems of the matrix product, for both schedules.

#include "kernels/conv/phases.hpp"

namespace pyneedle {

/// The output, and the weight's gradient. Both multiply the input's patches by a plain matrix: the
/// patches times the weight, and their transpose times the output's gradient.
template <typename T>
struct PatchProduct {
  Patches<T> a;
  gemm::Matrix<T> b;
  int64_t rows;
  int64_t depth;
  int64_t filters;
  int64_t bias_offset = 0;  ///< the group's first filter

  static PatchProduct of(const Submission& submission) {
    const auto& params = submission.params<ConvParams>();
    const ConvGeometry& g = params.geometry;
    const PatchGrid grid{g.channels, g.groups * g.channels, patch_axis(g.height),
                         patch_axis(g.width)};
    return {{grid, Dense<T>::of(submission, 1)},
            {gemm::source<T>(submission, 2, params.product.factors), g.groups * g.filters, 1},
            params.product.rows,
            params.product.depth,
            g.filters};
  }

  [[nodiscard]] PYNEEDLE_INLINE PatchProduct batch(int64_t group) const {
    PatchProduct result = *this;
    result.a.images = a.images.from(group * a.channels);
    result.bias_offset = group * filters;
    // The literal stride lets the compiler drop the transposing paths.
    result.b = {b.data + result.bias_offset, b.row_stride, 1};
    return result;
  }
  [[nodiscard]] PYNEEDLE_INLINE int64_t row_offset(int64_t row) const {
    return (row * b.row_stride) + bias_offset;
  }
};

/// The input's gradient. Each phase is a stride-1 convolution of the output's gradient with a part
/// of the flipped weight. No product is spent on zeros, and every pixel is written once.
template <typename T>
struct PhaseProduct {
  ConvGeometry g;
  Dense<T> grad;
  gemm::Source<T> weight;
  int64_t height_period;
  int64_t width_period;

  static PhaseProduct of(const Submission& submission) {
    const auto& params = submission.params<ConvParams>();
    const ConvGeometry& g = params.geometry;
    return {g, Dense<T>::of(submission, 1), gemm::source<T>(submission, 2, params.product.factors),
            g.height.tap_period(), g.width.tap_period()};
  }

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
    return {
        .g = g,
        .height = height,
        .width = width,
        .a = {{g.filters, all_filters, height.patch, width.patch}, grad.from(group * g.filters)},
        .b = {weight + (last_tap + (group * g.filters)), -height_period * tap_down,
              -width_period * tap_across, width.patch.taps, g.filters, all_filters},
        .rows = g.images * height.patch.positions * width.patch.positions,
        .depth = height.patch.taps * width.patch.taps * g.filters,
        .bias_offset = group * g.channels};
  }
};

}  // namespace pyneedle
