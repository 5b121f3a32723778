#pragma once

// The CPU schedule's backward pass, which works the weights out again a block at a time.

#include "kernels/attention/cpu.hpp"

namespace pyneedle::attn {

/// What the gradients of the inputs and of the mask share.
template <typename Tile>
struct Backward : PanelAttention<Tile> {
  using Base = PanelAttention<Tile>;
  using Base::as_words;
  using Base::kColumns;
  using Base::kLanes;
  using Base::parts;
  using Base::shape;
  using typename Base::Packed;
  using typename Base::Panel;
  using typename Base::Queries;
  using typename Base::T;
  using typename Base::V;
  using Blocks = KeyBlocks<Tile, true>;

  Heads<T> grad;

  /// A panel of queries with the gradient of their output, and room for one block.
  struct GradientPanel {
    Queries taken;
    Factors<Tile> grad_rows;
    Packed grad_columns;
    /// The block's weights after dropout, and the gradients of its scores.
    Panel weights;
    Panel slopes;
    /// The rest of the room for panels.
    T* spare;
    /// Each query's output times its gradient, which softmax's gradient subtracts.
    V levels[2];
  };

  /// Takes the room for a panel with so many rows from the start of `spare`.
  static PYNEEDLE_INLINE T* carve(T*& spare, int64_t rows) {
    T* const room = spare;
    spare += round_up(rows, kColumns) * kColumns;
    return room;
  }

  [[nodiscard]] PYNEEDLE_INLINE GradientPanel take_gradient(int64_t head, int64_t first,
                                                            T* workspace) const {
    const int64_t count = smaller(kColumns, shape.queries - first);
    const int64_t size = shape.value_size;
    T* const widened = workspace + parts.widened + (shape.key_size * kColumns);
    T* spare = workspace;
    GradientPanel panel{this->take_queries(head, first, carve(spare, shape.key_size)),
                        factors_of<Tile>(grad.rows(head, first), count, size, widened),
                        {as_words(carve(spare, size)), size, count},
                        {carve(spare, kKeyBlock), kKeyBlock, count},
                        {carve(spare, kKeyBlock), kKeyBlock, count},
                        spare,
                        {}};
    const Packed output{as_words(spare), size, count};
    pack(panel.grad_columns, transposed(panel.grad_rows));
    pack(output, transposed(factors_of<Tile>(this->output.rows(head, first), count, size,
                                             widened + (size * kColumns))));
    for (int64_t i = 0; i < count; i += kLanes) {
      panel.levels[i / kLanes] = dot_columns(output, panel.grad_columns, i);
    }
    return panel;
  }

  /// The dot products of a vector of columns in two panels of one shape.
  static PYNEEDLE_INLINE V dot_columns(const Packed& a, const Packed& b, int64_t column) {
    V sums = 0;
#pragma nounroll
    for (int64_t row = 0; row < a.rows; row += Tile::kTerms, column += a.pitch()) {
      const auto x = simd::load<typename Tile::Word, kLanes>(a.data + column);
      const auto y = simd::load<typename Tile::Word, kLanes>(b.data + column);
      if constexpr (Base::kIsPaired) {
        sums = gemm::dot_pairs<false>(sums, x, y);
      } else {
        sums += x * y;
      }
    }
    return sums;
  }

  /// Fills the panel's weights and slopes for so many keys of `block`, which starts at `key`.
  PYNEEDLE_INLINE void differentiate_block(GradientPanel& panel,
                                           const typename Blocks::Block& block, int64_t key,
                                           int64_t count) const {
    panel.weights.rows = panel.slopes.rows = count;
    this->score(panel.taken, block.keys, key, panel.weights);
    multiply_block(block.values, panel.grad_columns, target_of(panel.slopes, false));
    for (int64_t i = 0; i < panel.weights.columns; i += kLanes) through_softmax(panel, key, i);
  }

  /// Turns a vector of columns from scores into weights, and from the weights' gradients into the
  /// scores'.
  PYNEEDLE_INLINE void through_softmax(const GradientPanel& panel, int64_t first_key,
                                       int64_t column) const {
    const Panel weights = panel.weights;
    const Panel slopes = panel.slopes;
    const auto statistic = [&](const T* of_queries) {
      return simd::load<T, kLanes>(of_queries + this->position(panel.taken) + column,
                                   weights.columns - column);
    };
    const V shift = statistic(this->statistics.shifts);
    const V peak = this->statistics.peaks == nullptr ? V(0) : statistic(this->statistics.peaks);
    const V level = panel.levels[column / kLanes];
    const DropoutMask<T, kLanes> mask = panel.taken.dropouts[column / kLanes];
#pragma nounroll
    for (int64_t key = 0; key < weights.rows; ++key) {
      const V weight = simd::bounded_exp((weights.load(key, column) - peak) - shift);
      V kept = weight;
      if (this->random_key != nullptr) kept *= mask.factor(first_key + key, this->dropout);
      simd::store(weights.at(key, column), kept);
      simd::store(slopes.at(key, column), (kept * slopes.load(key, column)) - (weight * level));
    }
  }
};

}  // namespace pyneedle::attn
