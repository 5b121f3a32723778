#pragma once

// Attention for one panel of queries, against one block of keys at a time.
//
// Scores are held transposed, with a query in each lane. So softmax needs no sum across lanes, a
// block of weights is already a panel for the next product, and keys and values are never packed.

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
/// The keys or queries of a long sequence between two settlements.
inline constexpr int64_t kRunLength = 32 * kKeyBlock;
/// The same as kLongSequence for the queries of backward, whose totals are as large as the keys.
inline constexpr int64_t kManyQueries = 4 * kLongSequence;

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

/// Elements that follow those in backward, for the totals of the keys' and values' gradients.
inline int64_t gradient_totals(const AttentionShape& shape) {
  if (shape.queries <= kManyQueries) return 0;
  return round_up(shape.keys * (shape.key_size + shape.value_size), 16);
}

/// A matrix for each head.
template <typename T>
struct Heads {
  T* data;
  Indexer starts;
  int64_t row_stride;
  int64_t column_stride;

  [[nodiscard]] PYNEEDLE_INLINE T* row(int64_t head, int64_t number) const {
    return data + starts.offset(head) + (number * row_stride);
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

/// What both directions share.
template <typename T, int Lanes>
struct Attention {
  using V = simd::Vec<T, Lanes>;
  using Tile = Panel<T, Lanes>;
  static constexpr int64_t kColumns = Tile::kColumns;

  AttentionShape shape;
  Heads<T> queries;
  Heads<T> keys;
  Heads<T> values;
  Heads<T> output;
  T* statistics;
  const int64_t* random_key;
  T scale;
  T dropout;
  bool causal;

  /// A panel of queries: where it lies, its scaled transpose, and its dropout.
  struct Queries {
    int64_t head;
    int64_t first;
    Tile packed;
    DropoutMask<T, Lanes> masks[2];
  };

  [[nodiscard]] PYNEEDLE_INLINE Queries take_queries(int64_t head, int64_t first,
                                                     T* workspace) const {
    Queries taken{
        head, first, {workspace, shape.key_size, smaller(kColumns, shape.queries - first)}, {}};
    taken.packed.pack(transposed(queries.matrix(head, first)));
    for (int64_t i = 0; i < taken.packed.columns; i += Lanes) {
      taken.packed.scale(i, V(scale));
      if (random_key != nullptr) taken.masks[i / Lanes].seed(random_key, position(taken) + i);
    }
    return taken;
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t position(const Queries& taken) const {
    return (taken.head * shape.queries) + taken.first;
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t visible_keys(int64_t query) const {
    return shape.visible_keys(query, causal);
  }

  /// Ends a run of a long walk over the keys, if the block at `key` is its last.
  static PYNEEDLE_INLINE void settle_panel(const Tile& sums, T* totals, int64_t key, int64_t end) {
    if (!ends_run(key, kKeyBlock, end)) return;
    SettledRows<T, Lanes>{sums.data, sums.pitch(), totals, sums.rows, sums.pitch()}.end_run(
        key < kRunLength, key + kKeyBlock >= end);
  }

  /// Fills `scores` for the keys from `first_key`, with minus infinity where one is hidden.
  PYNEEDLE_INLINE void score(const Queries& taken, int64_t first_key, const Tile& scores) const {
    multiply(keys.matrix(taken.head, first_key), taken.packed, scores, false);
    for (int64_t i = 0; i < scores.columns; i += Lanes) {
      const int64_t seen_by_all = visible_keys(taken.first + i) - first_key;
#pragma nounroll
      for (int64_t key = larger(seen_by_all, 0); key < scores.rows; ++key) {
        const auto last_hidden = static_cast<std::int32_t>(smaller(key - seen_by_all, Lanes));
        const auto hidden = simd::lane_numbers<T, Lanes>() <= V(T(last_hidden));
        simd::store(scores.at(key, i), hidden ? V(-simd::kInfinity<T>) : scores.load(key, i));
      }
    }
  }
};

/// A task is one panel of queries. Its softmax is rescaled as each block raises the maximum.
template <typename T, int Lanes>
struct AttentionForward : Attention<T, Lanes> {
  using Base = Attention<T, Lanes>;
  using Base::kColumns;
  using Base::shape;
  using typename Base::Tile;
  using typename Base::V;

  struct Running {
    V largest = -simd::kInfinity<T>;
    V total = 0;
    /// The rounding error of `total`.
    V error = 0;
  };

  PYNEEDLE_INLINE void operator()(int64_t task, T* workspace) const {
    const int64_t panels = ceil_div(shape.queries, kColumns);
    const auto taken = this->take_queries(task / panels, task % panels * kColumns, workspace);
    const int64_t count = taken.packed.columns;
    const Tile sums{workspace + (shape.key_size * kColumns), shape.value_size, count};
    for (int64_t i = 0; i < sums.rows * sums.pitch(); i += Lanes) simd::store(sums.data + i, V(0));

    Running running[2];
    const int64_t end = this->visible_keys(taken.first + count - 1);
    const bool is_long = end > kLongSequence;
    const Tile totals{sums.data + ((sums.rows + kKeyBlock) * kColumns), sums.rows, count};
    for (int64_t key = 0; key < end; key += kKeyBlock) {
      const Tile weights{sums.data + (sums.rows * kColumns), smaller(kKeyBlock, end - key), count};
      this->score(taken, key, weights);
      for (int64_t i = 0; i < count; i += Lanes) {
        const V factor =
            exponentiate(weights, i, key, taken.masks[i / Lanes], is_long, running[i / Lanes]);
        sums.scale(i, factor);
        if (is_long && key >= kRunLength && simd::sum<T, Lanes>(factor - T(1)) != 0)
          totals.scale(i, factor);
      }
      multiply(transposed(this->values.matrix(taken.head, key)), weights, sums, true);
      if (is_long) this->settle_panel(sums, totals.data, key, end);
    }

    for (int64_t i = 0; i < count; i += Lanes) {
      const Running& last = running[i / Lanes];
      const auto sees_nothing = last.total == V(0);
      const V log_total = simd::map([](auto v) { return sycl::log(v); }, last.total);
      sums.scale(i, sees_nothing ? V(0) : T(1) / last.total);
      simd::store(this->statistics + this->position(taken) + i,
                  sees_nothing ? V(0) : last.largest + log_total, count - i);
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
    const V shift = largest == V(-simd::kInfinity<T>) ? V(0) : largest;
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

/// A task is one head, so that the keys' and values' gradients add up in a fixed order.
template <typename T, int Lanes>
struct AttentionBackward : Attention<T, Lanes> {
  using Base = Attention<T, Lanes>;
  using Base::kColumns;
  using Base::shape;
  using typename Base::Queries;
  using typename Base::Tile;
  using typename Base::V;

  Heads<T> grad;
  Heads<T> for_queries;
  Heads<T> for_keys;
  Heads<T> for_values;

  PYNEEDLE_INLINE void operator()(int64_t head, T* workspace) const {
    clear(for_keys.row(head, 0), for_keys.row_stride, shape.keys, shape.key_size);
    clear(for_values.row(head, 0), for_values.row_stride, shape.keys, shape.value_size);
    for (int64_t first = 0; first < shape.queries; first += kColumns) {
      add_panel(this->take_queries(head, first, workspace),
                workspace + (shape.key_size * kColumns));
      if (shape.queries > kManyQueries && ends_run(first, kColumns, shape.queries)) {
        settle_gradients(head, first, workspace + attention_workspace(shape, kColumns));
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

  static PYNEEDLE_INLINE void clear(T* to, int64_t pitch, int64_t rows, int64_t columns) {
#pragma nounroll
    for (int64_t row = 0; row < rows; ++row) {
#pragma nounroll
      for (int64_t i = 0; i < columns; i += Lanes) {
        simd::store(to + (row * pitch) + i, V(0), columns - i);
      }
    }
  }

  PYNEEDLE_INLINE void add_panel(const Queries& taken, T* workspace) const {
    const int64_t head = taken.head;
    const int64_t count = taken.packed.columns;
    const auto carve = [&](int64_t rows) {
      const Tile tile{workspace, rows, count};
      workspace += round_up(rows, kColumns) * kColumns;
      return tile;
    };
    const Tile sums = carve(shape.key_size);
    const Tile grad_columns = carve(shape.value_size);
    T* const query_rows = carve(shape.key_size).data;
    const Tile spare = carve(shape.value_size);
    Tile weights = carve(kKeyBlock);
    Tile slopes = carve(kKeyBlock);
    T* const totals = workspace;  // exists only for a long sequence

    // Softmax's gradient subtracts, for each query, the product of its output and its gradient.
    grad_columns.pack(transposed(grad.matrix(head, taken.first)));
    spare.pack(transposed(this->output.matrix(head, taken.first)));
    V levels[2] = {};
    for (int64_t i = 0; i < count; i += Lanes) {
#pragma nounroll
      for (int64_t row = 0; row < spare.rows; ++row) {
        levels[i / Lanes] += spare.load(row, i) * grad_columns.load(row, i);
      }
    }
    T* const grad_rows = spare.data;
    pack_rows(this->queries.matrix(head, taken.first), count, shape.key_size, query_rows);
    pack_rows(grad.matrix(head, taken.first), count, shape.value_size, grad_rows);
    clear(sums.data, sums.pitch(), sums.rows, sums.pitch());

    const int64_t end = this->visible_keys(taken.first + count - 1);
    for (int64_t key = 0; key < end; key += kKeyBlock) {
      weights.rows = slopes.rows = smaller(kKeyBlock, end - key);
      this->score(taken, key, weights);
      multiply(this->values.matrix(head, key), grad_columns, slopes, false);
      for (int64_t i = 0; i < count; i += Lanes) {
        through_softmax(taken, key, i, levels[i / Lanes], weights, slopes);
      }
      multiply(transposed(this->keys.matrix(head, key)), slopes, sums, true);
      if (end > kLongSequence) this->settle_panel(sums, totals, key, end);
      add_product(weights, grad_rows, shape.value_size, for_values.row(head, key),
                  for_values.row_stride);
      add_product(slopes, query_rows, shape.key_size, for_keys.row(head, key), for_keys.row_stride);
    }
    sums.store_transposed(for_queries.row(head, taken.first), for_queries.row_stride);
  }

  /// Turns scores into weights, and the weights' gradients into those of the unscaled scores.
  PYNEEDLE_INLINE void through_softmax(const Queries& taken, int64_t first_key, int64_t column,
                                       V level, const Tile& weights, const Tile& slopes) const {
    const V shift = simd::load<T, Lanes>(this->statistics + this->position(taken) + column,
                                         weights.columns - column);
    const DropoutMask<T, Lanes> mask = taken.masks[column / Lanes];
#pragma nounroll
    for (int64_t key = 0; key < weights.rows; ++key) {
      const V weight = simd::bounded_exp(weights.load(key, column) - shift);
      V kept = weight;
      if (this->random_key != nullptr) kept *= mask.factor(first_key + key, this->dropout);
      simd::store(weights.at(key, column), kept);
      simd::store(slopes.at(key, column),
                  ((kept * slopes.load(key, column)) - (weight * level)) * this->scale);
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
