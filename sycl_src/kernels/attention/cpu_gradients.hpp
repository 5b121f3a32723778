#pragma once

// The CPU schedule's gradients of queries, keys and values.

#include "kernels/attention/cpu_backward.hpp"

namespace pyneedle::attn {

/// Whether a task that takes its share of so many panels must settle its sums over them.
constexpr bool has_many_queries(int64_t panels, const Split& split, int64_t columns) {
  return ceil_div(panels, split.queries) * columns > kManyQueries;
}

/// A task's sums for the gradient of its keys, or of their values. They lie in the gradient itself,
/// unless that has 16 bits.
template <typename T, int Lanes>
class KeySums {
 public:
  /// `room` and `totals` are for as many rows as the walk has.
  PYNEEDLE_INLINE KeySums(const Rows<T>& gradient, int64_t keys, int64_t columns,
                          const KeyWalk& walk, T* room, T* totals)
      : gradient_(gradient), keys_(keys), columns_(columns), walk_(walk), totals_(totals) {
    T* const in_place = gradient.below(walk.first).in_place();
    data_ = in_place == nullptr ? room : in_place;
    pitch_ = in_place == nullptr ? columns : gradient.row_stride;
    block_step_ = (in_place == nullptr ? kKeyBlock : walk.step) * pitch_;
    for_each_block([&](int64_t block, int64_t rows)
                       PYNEEDLE_INLINE_LAMBDA { clear<Lanes>(at(block), pitch_, rows, columns_); });
  }

  [[nodiscard]] PYNEEDLE_INLINE Target<T> target(int64_t block, int64_t rows) const {
    return {at(block), pitch_, rows, columns_, true};
  }

  PYNEEDLE_INLINE void end_run(bool is_first, bool is_last) const {
    for_each_block([&](int64_t block, int64_t rows) PYNEEDLE_INLINE_LAMBDA {
      SettledRows<T, Lanes>{at(block), pitch_, totals_ + (block * kKeyBlock * columns_), rows,
                            columns_}
          .end_run(is_first, is_last);
    });
  }

  /// Leaves the sums times `factor` in the gradient.
  void finish(T factor) const {
    if (factor == 1 && gradient_.in_place() != nullptr) return;
    const int64_t columns = columns_;
    const int64_t pitch = pitch_;
    const int64_t to_pitch = gradient_.row_stride;
    for_each_block([&](int64_t block, int64_t rows) PYNEEDLE_INLINE_LAMBDA {
      gemm::visit(gradient_.below(walk_.key(block)).data, [&](auto* to) PYNEEDLE_INLINE_LAMBDA {
        const T* from = at(block);
#pragma nounroll
        for (int64_t row = 0; row < rows; ++row, from += pitch, to += to_pitch) {
#pragma nounroll
          for (int64_t i = 0; i < columns; i += Lanes) {
            simd::store(to + i, simd::load<T, Lanes>(from + i, columns - i) * factor, columns - i);
          }
        }
      });
    });
  }

 private:
  [[nodiscard]] PYNEEDLE_INLINE T* at(int64_t block) const { return data_ + (block * block_step_); }

  template <typename Visit>
  PYNEEDLE_INLINE void for_each_block(const Visit& visit) const {
#pragma nounroll
    for (int64_t block = 0; walk_.key(block) < keys_; ++block) {
      visit(block, smaller(kKeyBlock, keys_ - walk_.key(block)));
    }
  }

  Rows<T> gradient_;
  int64_t keys_;
  int64_t columns_;
  KeyWalk walk_;
  T* totals_;
  T* data_ = nullptr;
  int64_t pitch_ = 0;
  int64_t block_step_ = 0;
};

/// A task is one part of the queries of a group of heads, with one part of its keys. Panels and
/// blocks are dealt out to the parts in turn, so that a causal mask leaves them all the same work.
///
/// With `for_bias` nothing is split or grouped, and a task is instead all the heads that share one
/// matrix of the mask's gradient. Either way, each sum has one owner and a fixed order.
template <typename Tile>
struct InputGradients : Backward<Tile> {
  using Base = Backward<Tile>;
  using Base::as_words;
  using Base::carve;
  using Base::kColumns;
  using Base::kLanes;
  using Base::parts;
  using Base::shape;
  using typename Base::Packed;
  using typename Base::Panel;
  using typename Base::T;
  using typename Base::Word;

  Heads<T> for_queries;
  Heads<T> for_keys;
  Heads<T> for_values;
  Split split;
  BiasSharing sharing;
  T* for_bias;

  /// A task's keys and values, and their gradients so far.
  struct OwnKeys {
    int64_t part;
    KeyWalk walk;
    typename Base::Blocks blocks;
    KeySums<T, kLanes> for_keys;
    KeySums<T, kLanes> for_values;
  };

  [[nodiscard]] int64_t tasks() const {
    return for_bias == nullptr ? shape.heads / shape.group * split.parts() : sharing.matrices;
  }

  PYNEEDLE_INLINE void operator()(int64_t task, T* workspace) const {
    T* const bias = for_bias == nullptr ? nullptr : for_bias + (task * shape.queries * shape.keys);
    if (bias != nullptr) clear<kLanes>(bias, shape.keys, shape.queries, shape.keys);
#pragma nounroll
    for (int64_t i = 0; i < (bias == nullptr ? 1 : sharing.sharers); ++i) {
      add_part(bias == nullptr ? task : sharing.head(task, i), bias, workspace);
    }
  }

  /// Parts are numbered by group, then by their queries, and then by their keys.
  PYNEEDLE_INLINE void add_part(int64_t part, T* bias, T* workspace) const {
    const int64_t group = part / split.parts();
    const int64_t head_panels = ceil_div(shape.queries, kColumns);
    const int64_t first = part / split.keys % split.queries;
    const int64_t panels = ceil_div((shape.group * head_panels) - first, split.queries);
    const bool settles = has_many_queries(shape.group * head_panels, split, kColumns);
    constexpr int64_t kRunPanels = kRunLength / kColumns;
    OwnKeys own = take_keys(part, workspace);
    own.blocks.start(this->keys.rows(group), this->values.rows(group), own.walk);
#pragma nounroll
    for (int64_t i = 0; i < panels; ++i) {
      const int64_t number = first + (i * split.queries);
      add_panel((group * shape.group) + (number / head_panels), number % head_panels * kColumns,
                own, bias, workspace);
      if (settles && ends_run(i, kRunPanels, panels)) {
        own.for_keys.end_run(i < kRunPanels, i + 1 == panels);
        own.for_values.end_run(i < kRunPanels, i + 1 == panels);
      }
    }
    own.for_keys.finish(this->scale);
    own.for_values.finish(1);
  }

  PYNEEDLE_INLINE OwnKeys take_keys(int64_t part, T* workspace) const {
    const KeyWalk walk{part % split.keys * kKeyBlock, split.keys * kKeyBlock};
    const int64_t values_at = walk.blocks_before(shape.keys) * kKeyBlock * shape.key_size;
    const auto sums = [&](const Heads<T>& gradient, int64_t columns, int64_t at)
                          PYNEEDLE_INLINE_LAMBDA -> KeySums<T, kLanes> {
      return {
          gradient.rows(part / split.keys), shape.keys, columns, walk, workspace + parts.sums + at,
          workspace + parts.totals + at};
    };
    return {part % split.keys,
            walk,
            {shape, parts.room, workspace + parts.blocks},
            sums(for_keys, shape.key_size, 0),
            sums(for_values, shape.value_size, values_at)};
  }

  PYNEEDLE_INLINE void add_panel(int64_t head, int64_t first, OwnKeys& own, T* bias,
                                 T* workspace) const {
    auto panel = this->take_gradient(head, first, workspace);
    const int64_t count = panel.weights.columns;
    Word* const grad_rows = as_words(carve(panel.spare, shape.value_size));
    Word* const query_rows = as_words(carve(panel.spare, shape.key_size));
    const Panel sums{carve(panel.spare, shape.key_size), shape.key_size, count};
    T* const totals = panel.spare;  // exists only for a long sequence
    pack_rows(panel.taken.rows, count, shape.key_size, query_rows);
    pack_rows(panel.grad_rows, count, shape.value_size, grad_rows);
    clear<kLanes>(sums.data, sums.pitch(), sums.rows, sums.pitch());

    const int64_t end = this->visible_keys(first + count - 1);
    const int64_t blocks = own.walk.blocks_before(end);
    for (int64_t number = 0; number < blocks; ++number) {
      const int64_t key = own.walk.key(number);
      const int64_t rows = smaller(kKeyBlock, end - key);
      if (!this->hides(panel.taken, key, rows)) {
        const auto block = own.blocks[number];
        this->differentiate_block(panel, block, key, rows);
        multiply_block(block.transposed, this->as_right(panel.slopes, workspace),
                       target_of(sums, true));
        add_product(panel.weights, grad_rows, own.for_values.target(number, rows), workspace);
        add_product(panel.slopes, query_rows, own.for_keys.target(number, rows), workspace);
        if (bias != nullptr) {
          add_to_bias(panel.slopes, bias + (first * shape.keys) + key, panel.weights.data);
        }
      }
      if (end > kLongSequence) this->settle_panel(sums, totals, number, blocks);
    }
    this->apply_scale(sums);
    store_transposed(sums, for_queries.rows((head * split.keys) + own.part, first));
  }

  /// Adds a block's slopes to the mask's gradient. `spare` has room for their transpose.
  PYNEEDLE_INLINE void add_to_bias(const Panel& slopes, T* to, T* spare) const {
    slopes.store_transposed(spare, kKeyBlock);
#pragma nounroll
    for (int64_t query = 0; query < slopes.columns; ++query, to += shape.keys, spare += kKeyBlock) {
#pragma nounroll
      for (int64_t key = 0; key < slopes.rows; key += kLanes) {
        const int64_t count = slopes.rows - key;
        simd::store(to + key,
                    simd::load<T, kLanes>(to + key, count) + simd::load<T, kLanes>(spare + key),
                    count);
      }
    }
  }

  /// Packs a matrix of any width as panels, one after another.
  static PYNEEDLE_INLINE void pack_rows(const Factors<Tile>& source, int64_t rows, int64_t columns,
                                        Word* to) {
    for (int64_t i = 0; i < columns; i += kColumns) {
      pack(Packed{to + (i * rows), rows, smaller(kColumns, columns - i)}, from(source, 0, i));
    }
  }

  /// Adds `block` times what `pack_rows` packed to the target.
  PYNEEDLE_INLINE void add_product(const Panel& block, Word* packed, const Target<T>& target,
                                   T* workspace) const {
    const Matrix<Word> left = gemm::pack_left<Tile>(block.matrix(), block.rows, block.columns,
                                                    as_words(workspace + parts.paired));
    for (int64_t i = 0; i < target.columns; i += kColumns) {
      const Packed panel{packed + (i * block.columns), block.columns,
                         smaller(kColumns, target.columns - i)};
      multiply_block(left, panel,
                     Target<T>{target.data + i, target.pitch, target.rows, panel.columns, true});
    }
  }
};

}  // namespace pyneedle::attn
