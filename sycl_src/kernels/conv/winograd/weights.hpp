#pragma once

// Moves a weight's taps to their points, and its gradient's points back to taps.

#include "kernels/conv/winograd/formulas.hpp"
#include "kernels/gemm/matrix.hpp"
#include "kernels/gemm/output.hpp"

namespace pyneedle::winograd {

/// Makes panels of the weight's points, one row of points at a time. The workspace holds three
/// panels of taps that are transformed down, and has room for a fourth.
template <typename T>
class WeightPanels {
 public:
  /// A `flipped` weight is for the input's gradient: its taps are reversed, and its channels and
  /// filters change places.
  WeightPanels(const Plan& plan, gemm::Source<T> weight, bool flipped)
      : weight_(weight),
        flipped_(flipped),
        channels_(plan.source.channels),
        columns_(plan.tiled.channels),
        panel_step_(plan.workspace_elements / (kTaps + 1)) {}

  /// Begins row `y` of the points, for `block` of the weight.
  PYNEEDLE_INLINE void transform_down(int64_t y, const gemm::Block& block, float* workspace) const {
#pragma nounroll
    for (int x = 0; x < kTaps; ++x) {
      gemm::visit(weight_, [&](auto taps) PYNEEDLE_INLINE_LAMBDA {
        pack_taps(taps, y, x, block, workspace + (x * panel_step_));
      });
    }
  }

  /// Writes the panel of point `x` in that row.
  PYNEEDLE_INLINE void transform_across(int x, const gemm::Block& block, const float* workspace,
                                        float* panel) const {
    const TapsToPoint across(x, panel_step_);
#pragma nounroll
    for (int64_t i = 0; i < block.rows * block.columns; i += kLine) {
      simd::store(panel + i, across(workspace + i));
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE float* spare_panel(float* workspace) const {
    return workspace + (kTaps * panel_step_);
  }

 private:
  /// Packs `block` of the taps in column `x`, transformed down to the points of row `y`.
  template <typename Pointer>
  PYNEEDLE_INLINE void pack_taps(Pointer taps, int64_t y, int x, const gemm::Block& block,
                                 float* to) const {
    const int64_t tap_step = channels_ * columns_;
    if (flipped_) {
      const Pointer last_row = taps + (((kTaps * kTaps) - 1 - x) * tap_step);
      return pack_transposing(TapsToPoint(y, -kTaps * tap_step), last_row, block, to);
    }
    const TapsToPoint down(y, kTaps * tap_step);
    Pointer from = taps + ((x * tap_step) + (block.row * columns_) + block.column);
#pragma nounroll
    for (int64_t row = 0; row < block.rows; ++row, from += columns_) {
#pragma nounroll
      for (int64_t i = 0; i < block.columns; i += kLine, to += kLine) {
        simd::store(to, down(from + i));
      }
    }
  }

  template <typename Pointer>
  PYNEEDLE_INLINE void pack_transposing(const TapsToPoint& down, Pointer taps,
                                        const gemm::Block& block, float* to) const {
    const int64_t pitch = channels_;
#pragma nounroll
    for (int64_t column = 0; column < block.columns; column += 8) {
#pragma nounroll
      for (int64_t row = 0; row < block.rows; row += kLine) {
        simd::Vec<float, 8> upper[8];
        simd::Vec<float, 8> lower[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const Line line = down(taps + (((block.column + column + i) * pitch) + block.row + row));
          upper[i] = line.lo;
          lower[i] = line.hi;
        }
        simd::transpose<float>(upper);
        simd::transpose<float>(lower);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          simd::store(to + ((row + i) * block.columns) + column, upper[i]);
          simd::store(to + ((row + 8 + i) * block.columns) + column, lower[i]);
        }
      }
    }
  }

  gemm::Source<T> weight_;
  bool flipped_;
  int64_t channels_;
  int64_t columns_;
  int64_t panel_step_;
};

/// Stores the nine taps of a line of filters, from the `read(point)` of the weight's gradient.
template <typename Read>
PYNEEDLE_INLINE void store_taps(const Plan& plan, const gemm::Output<float>& output,
                                int64_t channel, int64_t filter, const Read& read) {
  const int64_t tap_step = plan.source.channels * plan.tiled.channels;
  const int64_t first = (channel * plan.tiled.channels) + filter;
  transform_square<kSide, kTaps, points_to_taps>(
      [&](int y, int x) PYNEEDLE_INLINE_LAMBDA { return read((y * kSide) + x); },
      [&](int y, int x, Line value) PYNEEDLE_INLINE_LAMBDA {
        const int64_t at = first + (((y * kTaps) + x) * tap_step);
        if (output.bias != nullptr) value += simd::load(output.bias + filter);
        if (output.addend != nullptr) value += simd::load(output.addend + at);
        simd::store(output.data + at, output.relu ? simd::relu(value) : value);
      });
}

}  // namespace pyneedle::winograd
