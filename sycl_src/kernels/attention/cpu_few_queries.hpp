#pragma once

// The forward pass for a few queries, as when sampling with a key-value cache. They would leave a
// panel's lanes empty, so here the lanes run along a head, and keys and values are read just once.

#include "kernels/attention/cpu.hpp"

namespace pyneedle::attn {

/// A task is a few queries that read the same head of keys: those of one head, or of its group.
template <typename T>
struct FewQueries : Problem<T> {
  using Problem<T>::shape;
  using V = Line<T>;

  static constexpr int64_t kMostQueries = 4;
  static constexpr int64_t kBlock = 64;

  /// One query's walk over the keys. Its arrays are in the workspace, in whole lines.
  struct Walk {
    int64_t position;
    /// The end of the keys that causality leaves it.
    int64_t end;
    Mask<T> mask;
    T* query;
    /// The weighted values since the last block, and those before.
    T* sums;
    T* totals;
    T largest = kHidden<T>;
    V weight = 0;
    V weight_error = 0;
  };

  [[nodiscard]] bool is_suited() const {
    return shape.queries <= kMostQueries && this->random_key == nullptr &&
           smaller(shape.key_size, shape.value_size) >= kLineKeys &&
           this->keys.first.column_stride == 1 && this->values.first.column_stride == 1;
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t tasks_per_group() const {
    return ceil_div(shape.group * shape.queries, kMostQueries);
  }
  [[nodiscard]] int64_t tasks() const { return shape.heads / shape.group * tasks_per_group(); }

  PYNEEDLE_INLINE void operator()(int64_t task, T* workspace) const {
    const int64_t group = task / tasks_per_group();
    const int64_t first = task % tasks_per_group() * kMostQueries;
    const int64_t count = smaller(kMostQueries, (shape.group * shape.queries) - first);
    T* const weights = workspace;
    workspace += kBlock;
    Walk walks[kMostQueries];
#pragma nounroll
    for (int64_t i = 0; i < count; ++i) {
      walks[i] = start((group * shape.group * shape.queries) + first + i, workspace);
      workspace = walks[i].totals + round_up(shape.value_size, kLineKeys);
    }
    const Rows<T> keys = this->keys.rows(group);
    const Rows<T> values = this->values.rows(group);
#pragma nounroll
    for (int64_t key = 0; key < shape.keys; key += kBlock) {
#pragma nounroll
      for (int64_t i = 0; i < count; ++i) {
        const int64_t rows = smaller(kBlock, walks[i].end - key);
        const Mask<T> mask = walks[i].mask.from(0, key);
        if (rows <= 0 || hides_block(mask, 1, rows)) continue;
        const T largest = score(walks[i].query, keys.below(key), rows, mask, weights);
        exponentiate(walks[i], largest, rows, weights);
        gemm::visit(values.below(key).data, [&](const auto* first) PYNEEDLE_INLINE_LAMBDA {
          add_values(walks[i], first, rows, weights);
        });
      }
    }
#pragma nounroll
    for (int64_t i = 0; i < count; ++i) finish(walks[i]);
  }

  /// Where the line for the columns from `column` starts. A last line overlaps the one before it.
  static PYNEEDLE_INLINE int64_t line_start(int64_t column, int64_t size) {
    return smaller(column, size - kLineKeys);
  }

  template <typename Stored>
  static PYNEEDLE_INLINE V load(const Stored* from) {
    return simd::load<T, kLineKeys>(from);
  }

  PYNEEDLE_INLINE Walk start(int64_t position, T* workspace) const {
    const int64_t head = position / shape.queries;
    const int64_t query = position % shape.queries;
    const Rows<T> source = this->queries.rows(head, query);
#pragma nounroll
    for (int64_t i = 0; i < shape.key_size; ++i) {
      workspace[i] = source.data[i * source.column_stride] * this->scale;
    }
    T* const sums = workspace + round_up(shape.key_size, kLineKeys);
    const int64_t width = round_up(shape.value_size, kLineKeys);
    clear<kLineKeys>(sums, width, 2, width);
    return {position,
            shape.visible_keys(query, this->causal),
            this->mask_of(head).from(query, 0),
            workspace,
            sums,
            sums + width};
  }

  /// Writes the scores of `rows` keys in whole lines, and returns the largest.
  PYNEEDLE_INLINE T score(const T* query, const Rows<T>& keys, int64_t rows, const Mask<T>& mask,
                          T* scores) const {
    const V lanes = simd::lane_numbers<T, kLineKeys>();
    V largest = kHidden<T>;
#pragma nounroll
    for (int64_t key = 0; key < rows; key += kLineKeys) {
      const int64_t count = smaller(rows - key, kLineKeys);
      V line = gemm::visit(keys.below(key).data, [&](const auto* first) PYNEEDLE_INLINE_LAMBDA {
        return dot_products(query, first, count);
      });
      if (mask.exists()) line = biased<T>(line, bias_line(mask, 0, key, count));
      line = lanes < V(T(static_cast<std::int32_t>(count))) ? line : V(kHidden<T>);
      largest = line > largest ? line : largest;
      simd::store(scores + key, line);
    }
    return simd::fold<T, kLineKeys>(largest, [](auto a, auto b) { return a > b ? a : b; });
  }

  /// The query times each of the first `count` keys. The other lanes repeat the last.
  template <typename Stored>
  PYNEEDLE_INLINE V dot_products(const T* query, const Stored* keys, int64_t count) const {
    const int64_t pitch = this->keys.first.row_stride;
    const Stored* rows[kLineKeys];
#pragma unroll
    for (int i = 0; i < kLineKeys; ++i) rows[i] = keys + (smaller(i, count - 1) * pitch);
    V parts[kLineKeys] = {};
    // The first line counts only the columns that whole lines after it do not cover.
    const auto odd = static_cast<std::int32_t>(shape.key_size % kLineKeys);
    if (odd > 0) {
      const auto counts = simd::lane_numbers<T, kLineKeys>() < V(T(odd));
#pragma unroll
      for (int i = 0; i < kLineKeys; ++i) parts[i] = counts ? load(query) * load(rows[i]) : V(0);
    }
#pragma nounroll
    for (int64_t column = odd; column < shape.key_size; column += kLineKeys) {
      const V factor = load(query + column);
#pragma unroll
      for (int i = 0; i < kLineKeys; ++i) parts[i] += factor * load(rows[i] + column);
    }
    simd::transpose<T>(parts);
    return ((parts[0] + parts[1]) + (parts[2] + parts[3])) +
           ((parts[4] + parts[5]) + (parts[6] + parts[7]));
  }

  /// Turns a block's scores into weights. If they raise the maximum, it rescales the walk's sums.
  PYNEEDLE_INLINE void exponentiate(Walk& walk, T largest, int64_t rows, T* scores) const {
    if (largest > walk.largest) {
      if (walk.end > kLongSequence) largest += T(kHeadroom);
      const V factor = simd::bounded_exp(V(walk.largest - largest));
#pragma nounroll
      for (int64_t i = 0; i < 2 * (walk.totals - walk.sums); i += kLineKeys) {
        simd::store(walk.sums + i, load(walk.sums + i) * factor);
      }
      walk.weight *= factor;
      walk.weight_error *= factor;
      walk.largest = largest;
    }
    const T shift = walk.largest == kHidden<T> ? T(0) : walk.largest;
    V recent = walk.weight_error;
#pragma nounroll
    for (int64_t key = 0; key < rows; key += kLineKeys) {
      const V weights = simd::bounded_exp(load(scores + key) - shift);
      recent += weights;
      simd::store(scores + key, weights);
    }
    settle(walk.weight, recent);
    walk.weight_error = recent;
  }

  template <typename Stored>
  PYNEEDLE_INLINE void add_values(const Walk& walk, const Stored* values, int64_t rows,
                                  const T* weights) const {
    int64_t column = 0;
#pragma nounroll
    for (; shape.value_size - column > 4 * kLineKeys; column += 8 * kLineKeys) {
      add_columns<8>(walk, values, rows, weights, column);
    }
    if (column < shape.value_size) add_columns<4>(walk, values, rows, weights, column);
  }

  /// Adds the weighted values of `Lines` lines of columns, which stay in registers meanwhile.
  template <int Lines, typename Stored>
  PYNEEDLE_INLINE void add_columns(const Walk& walk, const Stored* values, int64_t rows,
                                   const T* weights, int64_t first) const {
    int64_t starts[Lines];
#pragma unroll
    for (int i = 0; i < Lines; ++i)
      starts[i] = line_start(first + (i * kLineKeys), shape.value_size);
    V sums[Lines] = {};
    const int64_t pitch = this->values.first.row_stride;
    const Stored* row = values;
#pragma nounroll
    for (int64_t key = 0; key < rows; ++key, row += pitch) {
#pragma unroll
      for (int i = 0; i < Lines; ++i) sums[i] += weights[key] * load(row + starts[i]);
    }
#pragma unroll
    for (int i = 0; i < Lines; ++i) {
      const int64_t column = first + (i * kLineKeys);
      if (column >= shape.value_size) continue;
      V total = load(walk.totals + column);
      V recent = load(walk.sums + column) + sums[i];
      settle(total, recent);
      simd::store(walk.totals + column, total);
      simd::store(walk.sums + column, recent);
    }
  }

  PYNEEDLE_INLINE void finish(const Walk& walk) const {
    const T weight = simd::sum<T, kLineKeys>(walk.weight);
    const T factor = weight == 0 ? T(0) : 1 / weight;
    const auto to =
        this->output.rows(walk.position / shape.queries, walk.position % shape.queries).data;
#pragma nounroll
    for (int64_t column = 0; column < shape.value_size; column += kLineKeys) {
      simd::store(to + line_start(column, shape.value_size), load(walk.totals + column) * factor);
    }
    this->statistics.store(walk.position, walk.largest, weight);
  }
};

}  // namespace pyneedle::attn
