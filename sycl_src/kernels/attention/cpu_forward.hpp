#pragma once

// The CPU schedule's forward pass.

#include "kernels/attention/cpu.hpp"

namespace pyneedle::attn {

/// A task is one panel of queries. Its softmax is rescaled as each block raises the maximum.
template <typename Tile>
struct AttentionForward : PanelAttention<Tile> {
  using Base = PanelAttention<Tile>;
  using Base::kColumns;
  using Base::kLanes;
  using Base::parts;
  using Base::shape;
  using typename Base::Panel;
  using typename Base::T;
  using typename Base::V;

  /// Consecutive tasks often read the same keys and values.
  struct Worker {
    T* workspace;
    KeyBlocks<Tile, false> blocks;
    int64_t group = -1;
  };

  struct Running {
    V largest = kHidden<T>;
    V total = 0;
    /// The rounding error of `total`.
    V error = 0;
  };

  [[nodiscard]] int64_t tasks() const { return shape.heads * ceil_div(shape.queries, kColumns); }

  [[nodiscard]] PYNEEDLE_INLINE Worker start_worker(T* workspace) const {
    return {workspace, {shape, parts.room, workspace + parts.blocks}};
  }

  PYNEEDLE_INLINE void operator()(int64_t task, Worker& worker) const {
    T* const workspace = worker.workspace;
    const int64_t panels = ceil_div(shape.queries, kColumns);
    const auto taken = this->take_queries(task / panels, task % panels * kColumns, workspace);
    if (const int64_t group = taken.head / shape.group; group != worker.group) {
      worker.blocks.start(this->keys.rows(group), this->values.rows(group), {});
      worker.group = group;
    }
    const int64_t count = taken.packed.columns;
    const Panel sums{workspace + (shape.key_size * kColumns), shape.value_size, count};
    clear<kLanes>(sums.data, sums.pitch(), sums.rows, sums.pitch());

    Running running[2];
    const int64_t end = this->visible_keys(taken.first + count - 1);
    const int64_t blocks = KeyWalk().blocks_before(end);
    const bool is_long = end > kLongSequence;
    const Panel totals{sums.data + ((sums.rows + kKeyBlock) * kColumns), sums.rows, count};
    for (int64_t number = 0; number < blocks; ++number) {
      const int64_t key = number * kKeyBlock;
      const Panel weights{sums.data + (sums.rows * kColumns), smaller(kKeyBlock, end - key), count};
      if (!this->hides(taken, key, weights.rows)) {
        const auto block = worker.blocks[number];
        this->score(taken, block.keys, key, weights);
        for (int64_t i = 0; i < count; i += kLanes) {
          const V factor = exponentiate(weights, i, key, taken.dropouts[i / kLanes], is_long,
                                        running[i / kLanes]);
          sums.scale(i, factor);
          if (is_long && key >= kRunLength && simd::sum<T, kLanes>(factor - T(1)) != 0) {
            totals.scale(i, factor);
          }
        }
        multiply_block(block.transposed, this->as_right(weights, workspace), target_of(sums, true));
      }
      if (is_long) this->settle_panel(sums, totals.data, number, blocks);
    }

    for (int64_t i = 0; i < count; i += kLanes) {
      const Running& last = running[i / kLanes];
      sums.scale(i, last.total == V(0) ? V(0) : T(1) / last.total);
      this->statistics.store(this->position(taken) + i, last.largest, last.total, count - i);
    }
    store_transposed(sums, this->output.rows(taken.head, taken.first));
  }

  /// Turns a vector of columns from scores into weights. Returns the factor for earlier sums.
  PYNEEDLE_INLINE V exponentiate(const Panel& scores, int64_t column, int64_t first_key,
                                 const DropoutMask<T, kLanes>& mask, bool is_long,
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
