#pragma once

// The CPU schedule's backward pass, which works the weights out again a block at a time.

#include "kernels/attention/cpu.hpp"

namespace pyneedle::attn {

/// What the gradients of the inputs and of the mask share.
template <typename T, int Lanes>
struct Backward : PanelAttention<T, Lanes> {
  using Base = PanelAttention<T, Lanes>;
  using Base::kColumns;
  using Base::shape;
  using typename Base::Queries;
  using typename Base::Tile;
  using typename Base::V;

  Heads<T> grad;

  /// A panel of queries with the gradient of their output, and room for one block.
  struct GradientPanel {
    Queries taken;
    Tile grad_columns;
    /// The block's weights after dropout, and the gradients of its scores.
    Tile weights;
    Tile slopes;
    /// The rest of the workspace.
    T* spare;
    /// Each query's output times its gradient, which softmax's gradient subtracts.
    V levels[2];
  };

  /// Takes a panel with so many rows from the start of `workspace`.
  static PYNEEDLE_INLINE Tile carve(T*& workspace, int64_t rows, int64_t columns) {
    const Tile tile{workspace, rows, columns};
    workspace += round_up(rows, kColumns) * kColumns;
    return tile;
  }

  [[nodiscard]] PYNEEDLE_INLINE GradientPanel take_gradient(int64_t head, int64_t first,
                                                            T* workspace) const {
    const int64_t count = smaller(kColumns, shape.queries - first);
    GradientPanel panel{
        this->take_queries(head, first, carve(workspace, shape.key_size, count).data),
        carve(workspace, shape.value_size, count),
        carve(workspace, kKeyBlock, count),
        carve(workspace, kKeyBlock, count),
        workspace,
        {}};
    const Tile output{workspace, shape.value_size, count};
    panel.grad_columns.pack(transposed(grad.matrix(head, first)));
    output.pack(transposed(this->output.matrix(head, first)));
    for (int64_t i = 0; i < count; i += Lanes) {
      V level = 0;
#pragma nounroll
      for (int64_t row = 0; row < output.rows; ++row) {
        level += output.load(row, i) * panel.grad_columns.load(row, i);
      }
      panel.levels[i / Lanes] = level;
    }
    return panel;
  }

  /// Fills the panel's weights and slopes for the block of keys from `key`.
  /// If the mask hides the whole block, it returns false instead.
  [[nodiscard]] PYNEEDLE_INLINE bool differentiate_block(GradientPanel& panel, int64_t key,
                                                         int64_t end) const {
    panel.weights.rows = panel.slopes.rows = smaller(kKeyBlock, end - key);
    if (!this->score(panel.taken, key, panel.weights)) return false;
    multiply(from(panel.taken.values, key, 0), panel.grad_columns, panel.slopes, false);
    for (int64_t i = 0; i < panel.weights.columns; i += Lanes) {
      through_softmax(panel, key, i);
    }
    return true;
  }

  /// Turns a vector of columns from scores into weights, and from the weights' gradients into the
  /// scores'.
  PYNEEDLE_INLINE void through_softmax(const GradientPanel& panel, int64_t first_key,
                                       int64_t column) const {
    const Tile weights = panel.weights;
    const Tile slopes = panel.slopes;
    const auto statistic = [&](const T* of_queries) {
      return simd::load<T, Lanes>(of_queries + this->position(panel.taken) + column,
                                  weights.columns - column);
    };
    const V shift = statistic(this->statistics.shifts);
    const V peak = this->statistics.peaks == nullptr ? V(0) : statistic(this->statistics.peaks);
    const V level = panel.levels[column / Lanes];
    const DropoutMask<T, Lanes> mask = panel.taken.dropouts[column / Lanes];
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

/// A task is the heads that share one matrix of a gradient, which so adds up in a fixed order. That
/// is the mask's gradient if it has `for_bias`, and otherwise the keys' and values'.
template <typename T, int Lanes>
struct InputGradients : Backward<T, Lanes> {
  using Base = Backward<T, Lanes>;
  using Base::kColumns;
  using Base::shape;
  using typename Base::Tile;

  Heads<T> for_queries;
  Heads<T> for_keys;
  Heads<T> for_values;
  BiasSharing sharing{};
  T* for_bias = nullptr;

  [[nodiscard]] PYNEEDLE_INLINE int64_t heads_in_task() const {
    return for_bias == nullptr ? for_keys.group : sharing.sharers;
  }
  [[nodiscard]] int64_t tasks() const { return shape.heads / heads_in_task(); }

  PYNEEDLE_INLINE void operator()(int64_t task, T* workspace) const {
    T* const bias = for_bias == nullptr ? nullptr : for_bias + (task * shape.queries * shape.keys);
    if (bias != nullptr) clear<Lanes>(bias, shape.keys, shape.queries, shape.keys);
#pragma nounroll
    for (int64_t i = 0; i < heads_in_task(); ++i) {
      const int64_t head = bias == nullptr ? (task * for_keys.group) + i : sharing.head(task, i);
      if (head % for_keys.group == 0) {
        clear<Lanes>(for_keys.row(head, 0), for_keys.row_stride, shape.keys, shape.key_size);
        clear<Lanes>(for_values.row(head, 0), for_values.row_stride, shape.keys, shape.value_size);
      }
      for (int64_t first = 0; first < shape.queries; first += kColumns) {
        add_panel(head, first, bias, workspace);
        if (shape.queries > kManyQueries && ends_run(first, kColumns, shape.queries)) {
          settle_gradients(head, first, workspace + attention_workspace(shape, kColumns));
        }
      }
    }
  }

  PYNEEDLE_INLINE void settle_gradients(int64_t head, int64_t query, T* totals) const {
    const auto end_run = [&](const Heads<T>& sums, T* kept, int64_t columns) {
      SettledRows<T, Lanes>{sums.row(head, 0), sums.row_stride, kept, shape.keys, columns}.end_run(
          query < kRunLength, query + kColumns >= shape.queries);
    };
    end_run(for_keys, totals, shape.key_size);
    end_run(for_values, totals + (shape.keys * shape.key_size), shape.value_size);
  }

  PYNEEDLE_INLINE void add_panel(int64_t head, int64_t first, T* bias, T* workspace) const {
    auto panel = this->take_gradient(head, first, workspace);
    const int64_t count = panel.weights.columns;
    T* const grad_rows = this->carve(panel.spare, shape.value_size, count).data;
    T* const query_rows = this->carve(panel.spare, shape.key_size, count).data;
    const Tile sums = this->carve(panel.spare, shape.key_size, count);
    T* const totals = panel.spare;  // exists only for a long sequence
    pack_rows(this->queries.matrix(head, first), count, shape.key_size, query_rows);
    scale_vectors(query_rows, count * round_up(shape.key_size, Lanes));
    pack_rows(this->grad.matrix(head, first), count, shape.value_size, grad_rows);
    clear<Lanes>(sums.data, sums.pitch(), sums.rows, sums.pitch());

    const int64_t end = this->visible_keys(first + count - 1);
    for (int64_t key = 0; key < end; key += kKeyBlock) {
      if (this->differentiate_block(panel, key, end)) {
        multiply(transposed(from(panel.taken.keys, key, 0)), panel.slopes, sums, true);
        add_product(panel.weights, grad_rows, shape.value_size, for_values.row(head, key),
                    for_values.row_stride);
        add_product(panel.slopes, query_rows, shape.key_size, for_keys.row(head, key),
                    for_keys.row_stride);
        if (bias != nullptr)
          add_to_bias(panel.slopes, bias + (first * shape.keys) + key, panel.weights.data);
      }
      if (end > kLongSequence) this->settle_panel(sums, totals, key, end);
    }
    scale_vectors(sums.data, sums.rows * sums.pitch());
    sums.store_transposed(for_queries.row(head, first), for_queries.row_stride);
  }

  /// Multiplies `count` values, which make whole vectors, by the scores' scale.
  PYNEEDLE_INLINE void scale_vectors(T* values, int64_t count) const {
#pragma nounroll
    for (int64_t i = 0; i < count; i += Lanes) {
      simd::store(values + i, simd::load<T, Lanes>(values + i) * this->scale);
    }
  }

  /// Adds a block's slopes to the mask's gradient. `spare` has room for their transpose.
  PYNEEDLE_INLINE void add_to_bias(const Tile& slopes, T* to, T* spare) const {
    slopes.store_transposed(spare, kKeyBlock);
#pragma nounroll
    for (int64_t query = 0; query < slopes.columns; ++query, to += shape.keys, spare += kKeyBlock) {
#pragma nounroll
      for (int64_t key = 0; key < slopes.rows; key += Lanes) {
        const int64_t count = slopes.rows - key;
        simd::store(to + key,
                    simd::load<T, Lanes>(to + key, count) + simd::load<T, Lanes>(spare + key),
                    count);
      }
    }
  }

  /// Packs a matrix of any width as panels, one after another.
  static PYNEEDLE_INLINE void pack_rows(const Matrix<T>& source, int64_t rows, int64_t columns,
                                        T* to) {
    for (int64_t i = 0; i < columns; i += kColumns) {
      Tile{to + (i * rows), rows, smaller(kColumns, columns - i)}.pack(from(source, 0, i));
    }
  }

  /// Adds `block` times what `pack_rows` packed to the rows at `to`.
  static PYNEEDLE_INLINE void add_product(const Tile& block, T* packed, int64_t columns, T* to,
                                          int64_t pitch) {
    for (int64_t i = 0; i < columns; i += kColumns) {
      const Tile panel{packed + (i * block.columns), block.columns, smaller(kColumns, columns - i)};
      multiply(block.matrix(), panel, Target<T>{to + i, pitch, block.rows, panel.columns, true});
    }
  }
};

}  // namespace pyneedle::attn
