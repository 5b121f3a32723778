#pragma once

// The gradient of an additive mask, where `InputGradients` cannot add it up on its way. A task owns
// a tile of it, and works the scores out again for each head and query that adds to that tile. So
// the sum has a fixed order, and needs no buffer.

#include "kernels/attention/cpu_backward.hpp"

namespace pyneedle::attn {

template <typename Tile>
struct BiasGradient : Backward<Tile> {
  using Base = Backward<Tile>;
  using Base::kColumns;
  using Base::kLanes;
  using Base::parts;
  using Base::shape;
  using typename Base::Panel;
  using typename Base::T;
  using typename Base::V;

  /// The panels that are added up between two settlements.
  static constexpr int64_t kRunPanels = 64;

  BiasSharing sharing;
  T* for_bias;

  [[nodiscard]] PYNEEDLE_INLINE int64_t row_tasks() const {
    return sharing.has_queries ? ceil_div(shape.queries, kColumns) : 1;
  }
  [[nodiscard]] PYNEEDLE_INLINE int64_t key_tasks() const {
    return ceil_div(shape.keys, kBiasKeys);
  }
  [[nodiscard]] int64_t tasks() const { return sharing.matrices * row_tasks() * key_tasks(); }

  PYNEEDLE_INLINE void operator()(int64_t task, T* workspace) const {
    const int64_t key = task % key_tasks() * kBiasKeys;
    const int64_t top = task / key_tasks() % row_tasks() * kColumns;
    const int64_t matrix = task / key_tasks() / row_tasks();
    const int64_t end =
        sharing.has_queries ? smaller(top + kColumns, shape.queries) : shape.queries;
    const Panel sums{workspace + parts.sums, smaller(kBiasKeys, shape.keys - key),
                     smaller(kColumns, end - top)};
    const SettledRows<T, kLanes> settled{
        sums.data, sums.pitch(), sums.data + (kBiasKeys * kColumns), sums.rows, sums.pitch()};
    clear<kLanes>(sums.data, sums.pitch(), sums.rows, sums.pitch());
    typename Base::Blocks blocks(shape, parts.room, workspace + parts.blocks);
    int64_t panels = 0;
#pragma nounroll
    for (int64_t sharer = 0; sharer < sharing.sharers; ++sharer) {
      const int64_t head = sharing.head(matrix, sharer);
      const int64_t group = head / shape.group;
      blocks.start(this->keys.rows(group), this->values.rows(group), {.first = key});
#pragma nounroll
      for (int64_t first = top; first < end; first += kColumns) {
        add_panel(head, first, key, blocks, sums, workspace);
        if (++panels % kRunPanels == 0) settled.end_run(panels == kRunPanels, false);
      }
    }
    if (panels >= kRunPanels) settled.end_run(false, true);

    if (sharing.has_queries) {
      sums.store_transposed(for_bias + (((matrix * shape.queries) + top) * shape.keys) + key,
                            shape.keys);
      return;
    }
#pragma nounroll
    for (int64_t row = 0; row < sums.rows; ++row) {
      V total = 0;
      for (int64_t i = 0; i < sums.columns; i += kLanes) total += sums.load(row, i);
      for_bias[(matrix * shape.keys) + key + row] = simd::sum<T, kLanes>(total);
    }
  }

  /// Adds the gradients of a panel's scores for the keys from `first_key` to `sums`.
  PYNEEDLE_INLINE void add_panel(int64_t head, int64_t first_query, int64_t first_key,
                                 typename Base::Blocks& blocks, const Panel& sums,
                                 T* workspace) const {
    const int64_t count = smaller(kColumns, shape.queries - first_query);
    const int64_t end = smaller(this->visible_keys(first_query + count - 1), first_key + sums.rows);
    if (end <= first_key) return;
    auto panel = this->take_gradient(head, first_query, workspace);
#pragma nounroll
    for (int64_t key = first_key; key < end; key += kKeyBlock) {
      const int64_t rows = smaller(kKeyBlock, end - key);
      if (this->hides(panel.taken, key, rows)) continue;
      this->differentiate_block(panel, blocks[(key - first_key) / kKeyBlock], key, rows);
      for (int64_t i = 0; i < count; i += kLanes) {
        const auto is_query =
            simd::lane_numbers<T, kLanes>() < V(T(static_cast<std::int32_t>(count - i)));
#pragma nounroll
        for (int64_t row = 0; row < panel.slopes.rows; ++row) {
          T* const sum = sums.at(key - first_key + row, i);
          simd::store(sum,
                      simd::load<T, kLanes>(sum) + (is_query ? panel.slopes.load(row, i) : V(0)));
        }
      }
    }
  }
};

}  // namespace pyneedle::attn
