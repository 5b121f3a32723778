#pragma once

// What the CPU schedule's kernels share: one panel of queries against one block of keys at a time.
//
// Scores are held transposed, with a query in each lane. So softmax needs no sum across lanes, a
// block of weights is already a panel for the next product, and float32 keys and values are never
// packed. On the pair tile, the weights are rounded to bfloat16 for that product.

#include "kernels/attention/cpu_mask.hpp"
#include "kernels/attention/cpu_operands.hpp"
#include "kernels/attention/weight_hash.hpp"
#include "kernels/common/exponential.hpp"
#include "kernels/common/long_sum.hpp"

namespace pyneedle::attn {

/// The keys in a tile of an additive mask's gradient.
inline constexpr int64_t kBiasKeys = 2 * kKeyBlock;
/// The blocks, and the keys or queries, of a long sequence between two settlements.
inline constexpr int64_t kRunBlocks = 32;
inline constexpr int64_t kRunLength = kRunBlocks * kKeyBlock;
/// The same as kLongSequence for the queries of backward, whose totals are as large as the keys.
inline constexpr int64_t kManyQueries = 4 * kLongSequence;

template <int Lanes, typename T>
PYNEEDLE_INLINE void clear(T* to, int64_t pitch, int64_t rows, int64_t columns) {
#pragma nounroll
  for (int64_t row = 0; row < rows; ++row) {
#pragma nounroll
    for (int64_t i = 0; i < columns; i += Lanes) {
      simd::store(to + (row * pitch) + i, simd::Vec<T, Lanes>(0), columns - i);
    }
  }
}

/// A block has up to five products. They share this one copy of the code, because a driver takes
/// several times as long to compile a kernel that has them all inlined.
template <typename Tile>
[[gnu::noinline]] void multiply_block(Matrix<typename Tile::Word> a, gemm::PackedPanel<Tile> panel,
                                      Target<typename Tile::Sum> target) {
  multiply(a, panel, target);
}

/// The same for the panels of queries, outputs and gradients.
template <typename Tile>
[[gnu::noinline]] void pack(gemm::PackedPanel<Tile> panel, Factors<Tile> source) {
  panel.pack(source);
}

/// A panel as the result of a product, its padding included.
template <typename T, int Lanes>
PYNEEDLE_INLINE Target<T> target_of(const gemm::Panel<T, Lanes>& panel, bool adds) {
  return {panel.data, panel.pitch(), panel.rows, panel.pitch(), adds};
}

/// Rows of sums that are settled into dense `totals` after each run.
template <typename T, int Lanes>
struct SettledRows {
  using V = simd::Vec<T, Lanes>;

  T* sums;
  int64_t pitch;
  T* totals;
  int64_t rows;
  int64_t columns;

  /// After the last run, the sums are whole again.
  PYNEEDLE_INLINE void end_run(bool is_first, bool is_last) const {
#pragma nounroll
    for (int64_t row = 0; row < rows; ++row) {
#pragma nounroll
      for (int64_t i = 0; i < columns; i += Lanes) {
        T* const sum = sums + (row * pitch) + i;
        T* const kept = totals + (row * columns) + i;
        V recent = simd::load<T, Lanes>(sum, columns - i);
        V total = is_first ? V(0) : simd::load<T, Lanes>(kept, columns - i);
        settle(total, recent);
        simd::store(kept, total, columns - i);
        simd::store(sum, is_last ? total : recent, columns - i);
      }
    }
  }
};

/// Whether a run of so many steps ends with this one, in a walk of `steps`.
PYNEEDLE_INLINE bool ends_run(int64_t step, int64_t run, int64_t steps) {
  return step + 1 == steps || (step + 1) % run == 0;
}

/// Dropout for a vector of queries.
template <typename T, int Lanes>
struct DropoutMask {
  using V = simd::Vec<T, Lanes>;
  using Bits = simd::Vec<std::uint32_t, Lanes>;

  Bits first = 0;
  Bits second = 0;

  PYNEEDLE_INLINE void seed(const int64_t* random_key, int64_t first_query) {
    const std::uint64_t stream = weight_hash::stream(random_key);
#pragma nounroll
    for (int lane = 0; lane < Lanes; ++lane) {
      const std::uint64_t bits = weight_hash::seed(stream, first_query + lane);
      first[lane] = static_cast<std::uint32_t>(bits);
      second[lane] = static_cast<std::uint32_t>(bits >> 32U);
    }
  }

  /// Zero with probability `p`, else 1 / (1 - p).
  [[nodiscard]] PYNEEDLE_INLINE V factor(int64_t key, T p) const {
    const Bits bits = weight_hash::draw(first, second, key);
    const V draw = simd::convert<T>(simd::convert<std::int32_t>(bits)) * T(weight_hash::kUnit);
    return draw < V(p) ? V(0) : V(1 / (1 - p));
  }
};

/// A forward launch's operands.
template <typename T>
struct Problem {
  AttentionShape shape;
  Heads<T> queries;
  Heads<T> keys;
  Heads<T> values;
  Heads<T> output;
  Mask<T> first_mask;
  Indexer mask_starts;
  Statistics<T> statistics;
  const int64_t* random_key;
  T scale;
  T dropout;
  bool causal;
  Workspace parts;
  int64_t first_query;

  /// What a worker keeps from one task to the next. Most need only their workspace.
  static PYNEEDLE_INLINE T* start_worker(T* workspace) { return workspace; }

  [[nodiscard]] PYNEEDLE_INLINE Mask<T> mask_of(int64_t head) const {
    return first_mask.exists() ? first_mask.shifted(mask_starts.offset(head)) : first_mask;
  }
};

/// What both directions do with a panel.
template <typename Tile>
struct PanelAttention : Problem<typename Tile::Sum> {
  using T = typename Tile::Sum;
  using Problem<T>::parts;
  using Problem<T>::shape;
  static constexpr int kLanes = Tile::kLanes;
  static constexpr bool kIsPaired = Tile::kTerms > 1;
  using Word = typename Tile::Word;
  using V = simd::Vec<T, kLanes>;
  using Panel = gemm::Panel<T, kLanes>;
  using Packed = gemm::PackedPanel<Tile>;
  static constexpr int64_t kColumns = Panel::kColumns;

  /// A panel of queries: where it lies, its rows and their transpose, its mask and its dropout.
  /// The plain tile's transpose is scaled. That would round a pair, so there the scores are.
  struct Queries {
    int64_t head;
    int64_t first;
    Factors<Tile> rows;
    Packed packed;
    Mask<T> mask;
    DropoutMask<T, kLanes> dropouts[2];
  };

  static PYNEEDLE_INLINE Word* as_words(T* room) { return reinterpret_cast<Word*>(room); }

  /// Its transpose goes to the start of the workspace.
  [[nodiscard]] PYNEEDLE_INLINE Queries take_queries(int64_t head, int64_t first,
                                                     T* workspace) const {
    const int64_t count = smaller(kColumns, shape.queries - first);
    Queries taken{head,
                  first,
                  factors_of<Tile>(this->queries.rows(head, first), count, shape.key_size,
                                   workspace + parts.widened),
                  {as_words(workspace), shape.key_size, count},
                  this->mask_of(head).from(first, 0),
                  {}};
    pack(taken.packed, transposed(taken.rows));
    if constexpr (!kIsPaired) apply_scale({workspace, shape.key_size, count});
    for (int64_t i = 0; i < count && this->random_key != nullptr; i += kLanes) {
      taken.dropouts[i / kLanes].seed(this->random_key, this->first_query + position(taken) + i);
    }
    return taken;
  }

  PYNEEDLE_INLINE void apply_scale(const Panel& panel) const {
    const V scale = this->scale;
    T* const end = panel.at(panel.rows, 0);
#pragma unroll 2
    for (T* at = panel.data; at < end; at += kLanes) {
      simd::store(at, simd::load<T, kLanes>(at) * scale);
    }
  }

  /// A block of weights or their gradients, as the right-hand operand of a product over its keys.
  [[nodiscard]] PYNEEDLE_INLINE Packed as_right(const Panel& block, T* workspace) const {
    if constexpr (kIsPaired) {
      const Packed packed{as_words(workspace + parts.paired), block.rows, block.pitch()};
      packed.pack(block.matrix());
      return packed;
    } else {
      return {block.data, block.rows, block.columns};
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t position(const Queries& taken) const {
    return (taken.head * shape.queries) + taken.first;
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t visible_keys(int64_t query) const {
    return shape.visible_keys(query, this->causal);
  }

  /// Ends a run of a long walk over so many blocks, if this one is its last.
  static PYNEEDLE_INLINE void settle_panel(const Panel& sums, T* totals, int64_t block,
                                           int64_t blocks) {
    if (!ends_run(block, kRunBlocks, blocks)) return;
    SettledRows<T, kLanes>{sums.data, sums.pitch(), totals, sums.rows, sums.pitch()}.end_run(
        block < kRunBlocks, block + 1 == blocks);
  }

  /// Whether the mask hides so many keys from all of the panel.
  static PYNEEDLE_INLINE bool hides(const Queries& taken, int64_t first_key, int64_t count) {
    return hides_block(taken.mask.from(0, first_key), taken.packed.columns, count);
  }

  /// Fills `scores` for `keys`, which start at `first_key`, with minus infinity where one is
  /// hidden.
  PYNEEDLE_INLINE void score(const Queries& taken, const Matrix<Word>& keys, int64_t first_key,
                             const Panel& scores) const {
    const Mask<T> mask = taken.mask.from(0, first_key);
    multiply_block(keys, taken.packed, target_of(scores, false));
    if constexpr (kIsPaired) apply_scale(scores);
    if (mask.exists()) add_biases(mask, scores);
    for (int64_t i = 0; i < scores.columns; i += kLanes) {
      const int64_t seen_by_all = visible_keys(taken.first + i) - first_key;
#pragma nounroll
      for (int64_t key = larger(seen_by_all, 0); key < scores.rows; ++key) {
        const auto last_hidden = static_cast<std::int32_t>(smaller(key - seen_by_all, kLanes));
        const auto hidden = simd::lane_numbers<T, kLanes>() <= V(T(last_hidden));
        simd::store(scores.at(key, i), hidden ? V(kHidden<T>) : scores.load(key, i));
      }
    }
  }
};

}  // namespace pyneedle::attn
