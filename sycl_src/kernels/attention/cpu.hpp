#pragma once

// What the CPU schedule's kernels share: one panel of queries against one block of keys at a time.
//
// Scores are held transposed, with a query in each lane. So softmax needs no sum across lanes, a
// block of weights is already a panel for the next product, and keys and values are never packed.

#include "kernels/attention/cpu_mask.hpp"
#include "kernels/attention/record.hpp"
#include "kernels/attention/weight_hash.hpp"
#include "kernels/common/exponential.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/common/strided.hpp"
#include "kernels/gemm/cpu_panel.hpp"

namespace pyneedle::attn {

using gemm::Matrix;
using gemm::Panel;
using gemm::Target;

inline constexpr int64_t kKeyBlock = 48;
/// The keys in a tile of an additive mask's gradient.
inline constexpr int64_t kBiasKeys = 2 * kKeyBlock;
/// The keys or queries of a long sequence between two settlements.
inline constexpr int64_t kRunLength = 32 * kKeyBlock;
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

/// Whether a run ends with the block of `size` from `first`, in a walk up to `end`.
PYNEEDLE_INLINE bool ends_run(int64_t first, int64_t size, int64_t end) {
  return first + size >= end || (first + size) % kRunLength == 0;
}

/// Elements of workspace that a task needs for its panels, in either direction.
inline int64_t attention_workspace(const AttentionShape& shape, int64_t columns) {
  const auto panel = [&](int64_t rows) { return round_up(rows, columns) * columns; };
  const int64_t key_panels = shape.keys > kLongSequence ? 4 : 3;
  return (key_panels * panel(shape.key_size)) + (2 * panel(shape.value_size)) +
         (2 * panel(kKeyBlock));
}

/// A matrix for each head.
template <typename T>
struct Heads {
  T* data;
  Indexer starts;
  int64_t row_stride;
  int64_t column_stride;
  /// How many heads of queries share each matrix.
  int64_t group;

  [[nodiscard]] PYNEEDLE_INLINE T* row(int64_t head, int64_t number) const {
    return data + starts.offset(group == 1 ? head : head / group) + (number * row_stride);
  }
  [[nodiscard]] PYNEEDLE_INLINE Matrix<T> matrix(int64_t head, int64_t first_row = 0) const {
    return {row(head, first_row), row_stride, column_stride};
  }
};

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

  [[nodiscard]] PYNEEDLE_INLINE Mask<T> mask_of(int64_t head) const {
    return first_mask.exists() ? first_mask.shifted(mask_starts.offset(head)) : first_mask;
  }
};

/// What both directions do with a panel.
template <typename T, int Lanes>
struct PanelAttention : Problem<T> {
  using Problem<T>::shape;
  using V = simd::Vec<T, Lanes>;
  using Tile = Panel<T, Lanes>;
  static constexpr int64_t kColumns = Tile::kColumns;

  /// A panel of queries: where it lies, its scaled transpose, what it reads, and its dropout.
  struct Queries {
    int64_t head;
    int64_t first;
    Tile packed;
    Matrix<T> keys;
    Matrix<T> values;
    Mask<T> mask;
    DropoutMask<T, Lanes> dropouts[2];
  };

  [[nodiscard]] PYNEEDLE_INLINE Queries take_queries(int64_t head, int64_t first,
                                                     T* workspace) const {
    Queries taken{head,
                  first,
                  {workspace, shape.key_size, smaller(kColumns, shape.queries - first)},
                  this->keys.matrix(head),
                  this->values.matrix(head),
                  this->mask_of(head).from(first, 0),
                  {}};
    taken.packed.pack(transposed(this->queries.matrix(head, first)));
    for (int64_t i = 0; i < taken.packed.columns; i += Lanes) {
      taken.packed.scale(i, V(this->scale));
      if (this->random_key == nullptr) continue;
      taken.dropouts[i / Lanes].seed(this->random_key, position(taken) + i);
    }
    return taken;
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t position(const Queries& taken) const {
    return (taken.head * shape.queries) + taken.first;
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t visible_keys(int64_t query) const {
    return shape.visible_keys(query, this->causal);
  }

  /// Ends a run of a long walk over the keys, if the block at `key` is its last.
  static PYNEEDLE_INLINE void settle_panel(const Tile& sums, T* totals, int64_t key, int64_t end) {
    if (!ends_run(key, kKeyBlock, end)) return;
    SettledRows<T, Lanes>{sums.data, sums.pitch(), totals, sums.rows, sums.pitch()}.end_run(
        key < kRunLength, key + kKeyBlock >= end);
  }

  /// Fills `scores` for the keys from `first_key`, with minus infinity where one is hidden. If the
  /// mask hides the whole block, it does nothing and returns false.
  [[nodiscard]] PYNEEDLE_INLINE bool score(const Queries& taken, int64_t first_key,
                                           const Tile& scores) const {
    const Mask<T> mask = taken.mask.from(0, first_key);
    if (hides_block(mask, scores.columns, scores.rows)) return false;
    multiply(from(taken.keys, first_key, 0), taken.packed, scores, false);
    if (mask.exists()) add_biases(mask, scores);
    for (int64_t i = 0; i < scores.columns; i += Lanes) {
      const int64_t seen_by_all = visible_keys(taken.first + i) - first_key;
#pragma nounroll
      for (int64_t key = larger(seen_by_all, 0); key < scores.rows; ++key) {
        const auto last_hidden = static_cast<std::int32_t>(smaller(key - seen_by_all, Lanes));
        const auto hidden = simd::lane_numbers<T, Lanes>() <= V(T(last_hidden));
        simd::store(scores.at(key, i), hidden ? V(kHidden<T>) : scores.load(key, i));
      }
    }
    return true;
  }
};

}  // namespace pyneedle::attn
