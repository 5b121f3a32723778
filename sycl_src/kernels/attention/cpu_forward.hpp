#pragma once

// The CPU schedule's forward pass.

#include "kernels/attention/cpu.hpp"

namespace pyneedle::attn {

/// A task is one panel of queries. Its softmax is rescaled as each block raises the maximum.
template <typename T, int Lanes>
struct AttentionForward : PanelAttention<T, Lanes> {
  using Base = PanelAttention<T, Lanes>;
  using Base::kColumns;
  using Base::shape;
  using typename Base::Tile;
  using typename Base::V;

  struct Running {
    V largest = kHidden<T>;
    V total = 0;
    /// The rounding error of `total`.
    V error = 0;
  };

  [[nodiscard]] int64_t tasks() const { return shape.heads * ceil_div(shape.queries, kColumns); }

  PYNEEDLE_INLINE void operator()(int64_t task, T* workspace) const {
    const int64_t panels = ceil_div(shape.queries, kColumns);
    const auto taken = this->take_queries(task / panels, task % panels * kColumns, workspace);
    const int64_t count = taken.packed.columns;
    const Tile sums{workspace + (shape.key_size * kColumns), shape.value_size, count};
    clear<Lanes>(sums.data, sums.pitch(), sums.rows, sums.pitch());

    Running running[2];
    const int64_t end = this->visible_keys(taken.first + count - 1);
    const bool is_long = end > kLongSequence;
    const Tile totals{sums.data + ((sums.rows + kKeyBlock) * kColumns), sums.rows, count};
    for (int64_t key = 0; key < end; key += kKeyBlock) {
      const Tile weights{sums.data + (sums.rows * kColumns), smaller(kKeyBlock, end - key), count};
      if (this->score(taken, key, weights)) {
        for (int64_t i = 0; i < count; i += Lanes) {
          const V factor =
              exponentiate(weights, i, key, taken.dropouts[i / Lanes], is_long, running[i / Lanes]);
          sums.scale(i, factor);
          if (is_long && key >= kRunLength && simd::sum<T, Lanes>(factor - T(1)) != 0) {
            totals.scale(i, factor);
          }
        }
        multiply(transposed(from(taken.values, key, 0)), weights, sums, true);
      }
      if (is_long) this->settle_panel(sums, totals.data, key, end);
    }

    for (int64_t i = 0; i < count; i += Lanes) {
      const Running& last = running[i / Lanes];
      sums.scale(i, last.total == V(0) ? V(0) : T(1) / last.total);
      this->statistics.store(this->position(taken) + i, last.largest, last.total, count - i);
    }
    sums.store_transposed(this->output.row(taken.head, taken.first), this->output.row_stride);
  }

  /// Turns a vector of columns from scores into weights. Returns the factor for earlier sums.
  PYNEEDLE_INLINE V exponentiate(const Tile& scores, int64_t column, int64_t first_key,
                                 const DropoutMask<T, Lanes>& mask, bool is_long,
                                 Running& running) const {
    V largest = running.largest;
#pragma nounroll
    for (int64_t key = 0; key < scores.rows; ++key) {
      const V value = scores.load(key, column);
      largest = value > largest ? value : largest;
    }
    if (is_long) largest = largest > running.largest ? largest + T(kHeadroom) : largest;
    const V shift = largest == V(kHidden<T>) ? V(0) : largest;
    V total = 0;
#pragma nounroll
    for (int64_t key = 0; key < scores.rows; ++key) {
      V weight = simd::bounded_exp(scores.load(key, column) - shift);
      total += weight;
      if (this->random_key != nullptr) weight *= mask.factor(first_key + key, this->dropout);
      simd::store(scores.at(key, column), weight);
    }
    const V factor = simd::bounded_exp(running.largest - shift);
    running = {largest, running.total * factor, (running.error * factor) + total};
    settle(running.total, running.error);
    return factor;
  }
};

}  // namespace pyneedle::attn
