#pragma once

// Attention's GPU schedule. A team owns a block of queries or of keys, walks over the blocks of
// the other kind, and keeps its results in registers. So nothing is added up between teams.
// A result wider than `Width` is cut into slices, each of which works the scores out again.
// A walk passes over the blocks that the mask hides from the whole team.
// A long walk takes a variant of its kernel, which settles the registers into the result.

#include "kernels/attention/gpu_tiles.hpp"
#include "kernels/attention/weight_hash.hpp"
#include "kernels/common/exponential.hpp"

namespace pyneedle::attn {

template <typename T>
struct TeamAttention : TeamProblem<T> {
  using Base = TeamProblem<T>;
  using Base::causal;
  using Base::dropout;
  using Base::kept_factor;
  using Base::kTaskElements;
  using Base::levels;
  using Base::random_key;
  using Base::shape;
  using Base::statistics;
  using typename Base::Task;

  /// How far apart a member's queries are, and its keys.
  static constexpr int kStep = kTeamSide<T>;
  /// The keys or queries of a long sequence that are added up in registers.
  static constexpr int kRunLength = 512;

  /// Which of a member's 4 x 4 weights are visible, and which survive dropout: a bit for each.
  struct Masks {
    unsigned seen = 0;
    unsigned kept = 0;

    static PYNEEDLE_INLINE unsigned bit(int i, int j) { return 1U << ((4 * i) + j); }
    [[nodiscard]] PYNEEDLE_INLINE bool sees(int i, int j) const { return (seen & bit(i, j)) != 0; }
    [[nodiscard]] PYNEEDLE_INLINE bool keeps(int i, int j) const { return (kept & bit(i, j)) != 0; }
  };

  /// The bit of a member's query `q` and key `k`.
  template <bool KeysAreRows>
  static PYNEEDLE_INLINE unsigned bit_of(int q, int k) {
    return KeysAreRows ? Masks::bit(k, q) : Masks::bit(q, k);
  }

  /// The bits of the scores that exist and that causality allows, for a member's queries and keys
  /// from these on.
  template <bool KeysAreRows>
  [[nodiscard]] PYNEEDLE_INLINE unsigned allowed(int64_t query, int64_t key) const {
    const auto bounded = [](int64_t count) {
      return static_cast<int>(larger(smaller(count, 4 * kStep), -4 * kStep));
    };
    const int queries = bounded(shape.queries - query);
    const int keys = bounded(shape.visible_keys(query, causal) - key);
    unsigned bits = 0;
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      const int visible = q * kStep < queries ? keys + (causal ? q * kStep : 0) : 0;
#pragma unroll
      for (int k = 0; k < 4; ++k) bits |= k * kStep < visible ? bit_of<KeysAreRows>(q, k) : 0;
    }
    return bits;
  }

  /// The same for the weights that survive dropout.
  template <bool KeysAreRows>
  [[nodiscard]] PYNEEDLE_INLINE unsigned survivors(int64_t head, int64_t query, int64_t key) const {
    unsigned bits = ~0U;
    if (random_key == nullptr) return bits;
    const std::uint64_t stream = weight_hash::stream(random_key);
#pragma nounroll
    for (int q = 0; q < 4; ++q) {
      const auto seed = weight_hash::seed(stream, (head * shape.queries) + query + (q * kStep));
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        if (weight_hash::drops(seed, key + (k * kStep), dropout))
          bits &= ~bit_of<KeysAreRows>(q, k);
      }
    }
    return bits;
  }

  /// Adds the mask's biases to a member's scores, and finds which of those count.
  template <bool KeysAreRows>
  PYNEEDLE_INLINE Masks apply_masks(const Task& task, int64_t query, int64_t key,
                                    T (&scores)[4][4]) const {
    Masks masks{allowed<KeysAreRows>(query, key), survivors<KeysAreRows>(task.head, query, key)};
    if (!task.mask.exists()) return masks;
    Mask<T> mask = task.mask.from(query, key);
#pragma unroll
    for (int q = 0; q < 4; ++q, mask = mask.from(kStep, 0)) {
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        if ((masks.seen & bit_of<KeysAreRows>(q, k)) == 0) continue;
        const T bias = mask.bias(0, k * kStep);
        (KeysAreRows ? scores[k][q] : scores[q][k]) += bias;
        if (bias == kHidden<T>) masks.seen &= ~bit_of<KeysAreRows>(q, k);
      }
    }
    return masks;
  }

  /// Whether the mask lets any query of a block see any of its keys. The whole team must ask.
  template <bool KeysAreRows, typename Tiles>
  [[nodiscard]] PYNEEDLE_INLINE bool sees_block(const Tiles& tiles, const Task& task, int64_t query,
                                                int64_t key) const {
    query += KeysAreRows ? tiles.column() : tiles.row();
    key += KeysAreRows ? tiles.row() : tiles.column();
    const unsigned bits = allowed<false>(query, key);
    const Mask<T> mask = task.mask.from(query, key);
    bool sees = false;
#pragma nounroll
    for (int q = 0; q < 4 && !sees; ++q) {
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        if ((bits & Masks::bit(q, k)) != 0) sees |= mask.bias(q * kStep, k * kStep) != kHidden<T>;
      }
    }
    return tiles.any(sees);
  }

  /// The first block of a team's walk, from `first` on, that the mask does not hide altogether.
  /// It is at or past the walk's end if there is none.
  template <bool KeysAreRows, typename Tiles>
  [[nodiscard]] PYNEEDLE_INLINE int64_t next_block(const Tiles& tiles, const Task& task,
                                                   int64_t first) const {
#pragma nounroll
    for (; task.mask.exists() && first < task.end; first += Tiles::kBlock) {
      const int64_t query = KeysAreRows ? first : task.top;
      if (sees_block<KeysAreRows>(tiles, task, query, KeysAreRows ? task.top : first)) break;
    }
    return first;
  }

  /// Four values for each member of a long walk, which has no registers left for them.
  template <typename Tiles>
  static PYNEEDLE_INLINE T* spare_values(const Team<Tiles::kMembers>& team, T* local) {
    return local + kTaskElements + Tiles::kLocalElements + (4 * team.member());
  }

  /// Whether a run ends as a long walk up to `end` goes from the block at `first` to `next`.
  static PYNEEDLE_INLINE bool ends_run(int64_t first, int64_t next, int64_t end) {
    return next >= end || (first ^ next) >= kRunLength;
  }

  /// Calls `visit(i, position)` for each of a member's queries that exists, with its place in the
  /// statistics and the levels.
  template <typename Visit>
  PYNEEDLE_INLINE void for_each_query(int64_t head, int64_t first, const Visit& visit) const {
    const auto count = static_cast<int>(smaller(shape.queries - first, 4 * kStep));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i * kStep < count) visit(i, (head * shape.queries) + first + (i * kStep));
    }
  }

  /// For `differentiate_block`: the levels that `QueryGradientTeam` left.
  [[nodiscard]] PYNEEDLE_INLINE auto stored_levels() const {
    return [stored = levels](int, int64_t position) { return stored[position]; };
  }

  /// Turns a member's scores into their weights after dropout, and the weights' gradients into the
  /// scores', times `factor`. `level_of(q, position)` gives the level of the member's query `q`.
  template <bool KeysAreRows, typename LevelOf>
  PYNEEDLE_INLINE void differentiate_block(const Task& task, int64_t query, int64_t key,
                                           const LevelOf& level_of, T factor, T (&scores)[4][4],
                                           T (&slopes)[4][4]) const {
    const Masks masks = apply_masks<KeysAreRows>(task, query, key, scores);
    const auto count = static_cast<int>(smaller(shape.queries - query, 4 * kStep));
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      const bool exists = q * kStep < count;
      const int64_t at = (task.head * shape.queries) + query + (q * kStep);
      const T shift = exists ? statistics.shifts[at] : T(0);
      const T peak = exists && statistics.peaks != nullptr ? statistics.peaks[at] : T(0);
      const T level = exists ? level_of(q, at) : T(0);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const int i = KeysAreRows ? k : q;
        const int j = KeysAreRows ? q : k;
        const T weight = sycl::exp((scores[i][j] - peak) - shift);
        const T kept = weight * (masks.keeps(i, j) ? kept_factor : T(0));
        scores[i][j] = masks.sees(i, j) ? kept : T(0);
        slopes[i][j] =
            masks.sees(i, j) ? ((kept * slopes[i][j]) - (weight * level)) * factor : T(0);
      }
    }
  }
};

/// The output of a block of queries. Its softmax is rescaled as each block raises the maximum.
template <typename T, int Width, bool IsLong>
struct OutputTeam : TeamAttention<T> {
  using Tiles = TeamTiles<T, Width>;
  static constexpr int kResident = IsLong && Width > 64 ? 1 : 2;

  PYNEEDLE_INLINE void operator()(const Team<Tiles::kMembers>& team, int64_t number,
                                  T* local) const {
    const Tiles tiles(team, local + this->kTaskElements);
    const auto& task = this->template share_task<Tiles, true>(team, number, local);
    const int64_t& top = task.top;
    const int64_t& end = task.end;
    typename Tiles::Sums sums = {};
    T largest[4] = {kHidden<T>, kHidden<T>, kHidden<T>, kHidden<T>};
    T totals[4] = {};
    T factors[4];
    T* const settled = this->template spare_values<Tiles>(team, local);  // the rest of `totals`
    if (IsLong) {
      tiles.store(sums, task.matrices[kOutput], top, task.left);
      simd::store_aligned<T, 4>(settled, Quad<T>(0));
    }
    int64_t next = this->template next_block<false>(tiles, task, 0);
#pragma nounroll
    for (int64_t key = next; key < end; key = next) {
      typename Tiles::Scores scores;
      tiles.score({task.matrices[kQueries], top, this->scale}, {task.matrices[kKeys], key}, scores);
      const auto masks =
          this->template apply_masks<false>(task, top + tiles.row(), key + tiles.column(), scores);
      T shifts[4] = {largest[0], largest[1], largest[2], largest[3]};
      Tiles::for_each_score([&](int i, int j) {
        if (!masks.sees(i, j)) scores[i][j] = kHidden<T>;
        shifts[i] = sycl::fmax(shifts[i], scores[i][j]);
      });
      auto values = tiles.request(task.matrices[kValues], key, task.left);
      tiles.fold_rows(shifts, [](T a, T b) { return sycl::fmax(a, b); });
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const T before = largest[i];
        if (IsLong && shifts[i] > before) shifts[i] += kHeadroom;
        largest[i] = shifts[i];
        if (shifts[i] == kHidden<T>) shifts[i] = 0;
        factors[i] = sycl::exp(before - shifts[i]);
        totals[i] *= factors[i];
      }
      Tiles::for_each_score([&](int i, int j) {
        const T weight = sycl::exp(scores[i][j] - shifts[i]);
        totals[i] += weight;
        scores[i][j] = weight * (masks.keeps(i, j) ? this->kept_factor : T(0));
      });
      Tiles::scale_rows(sums, factors);
      tiles.add_product(scores, values, sums);
      next = this->template next_block<false>(tiles, task, key + Tiles::kBlock);
      const bool is_rescaled = factors[0] * factors[1] * factors[2] * factors[3] != 1;
      if (IsLong && (is_rescaled || this->ends_run(key, next, end))) {
        const bool is_last = next >= end;
        tiles.end_run(sums, task.matrices[kOutput], top, task.left, is_last, factors);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          settled[i] *= factors[i];
          settle(settled[i], totals[i]);
          if (is_last) totals[i] = settled[i];
        }
      }
    }

    tiles.fold_rows(totals, [](T a, T b) { return a + b; });
    if (task.left == 0 && tiles.column() == 0) {
      this->for_each_query(task.head, top + tiles.row(), [&](int i, int64_t at) {
        this->statistics.store(at, largest[i], totals[i]);
      });
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) factors[i] = totals[i] == 0 ? T(0) : 1 / totals[i];
    Tiles::scale_rows(sums, factors);
    tiles.store(sums, task.matrices[kOutput], top, task.left);
  }
};

/// The gradient of a block of queries. It also leaves their levels for `KeyGradientTeam`.
template <typename T, int Width, bool IsLong>
struct QueryGradientTeam : TeamAttention<T> {
  using Tiles = TeamTiles<T, Width>;
  static constexpr int kResident = Width <= 64 ? 2 : 1;

  PYNEEDLE_INLINE void operator()(const Team<Tiles::kMembers>& team, int64_t number,
                                  T* local) const {
    const Tiles tiles(team, local + this->kTaskElements);
    const auto& task = this->template share_task<Tiles, true>(team, number, local);
    const int64_t& top = task.top;
    T levels[4] = {};
#pragma unroll 2
    for (int64_t column = tiles.column(); column < this->shape.value_size; column += Tiles::kSide) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int64_t query =
            smaller(top + tiles.row() + (i * Tiles::kSide), this->shape.queries - 1);
        levels[i] +=
            *task.matrices[kOutput].at(query, column) * *task.matrices[kGrad].at(query, column);
      }
    }
    tiles.fold_rows(levels, [](T a, T b) { return a + b; });
    if (task.left == 0 && tiles.column() == 0) {
      this->for_each_query(task.head, top + tiles.row(),
                           [&](int i, int64_t at) { this->levels[at] = levels[i]; });
    }

    typename Tiles::Sums sums = {};
    T* const spare_levels = this->template spare_values<Tiles>(team, local);
    if (IsLong) {
      tiles.store(sums, task.matrices[kForQueries], top, task.left);
      simd::store_aligned<T, 4>(spare_levels, Quad<T>{levels[0], levels[1], levels[2], levels[3]});
    }
    const int64_t& end = task.end;
    int64_t next = this->template next_block<false>(tiles, task, 0);
#pragma nounroll
    for (int64_t key = next; key < end; key = next) {
      typename Tiles::Scores scores;
      typename Tiles::Scores slopes;
      tiles.score({task.matrices[kQueries], top, this->scale}, {task.matrices[kKeys], key}, scores);
      tiles.score({task.matrices[kGrad], top}, {task.matrices[kValues], key}, slopes);
      auto keys = tiles.request(task.matrices[kKeys], key, task.left);
      const auto level_of = [&](int q, int64_t) { return IsLong ? spare_levels[q] : levels[q]; };
      this->template differentiate_block<false>(task, top + tiles.row(), key + tiles.column(),
                                                level_of, this->scale, scores, slopes);
      tiles.add_product(slopes, keys, sums);
      next = this->template next_block<false>(tiles, task, key + Tiles::kBlock);
      if (IsLong && this->ends_run(key, next, end)) {
        tiles.end_run(sums, task.matrices[kForQueries], top, task.left, next >= end);
      }
    }
    tiles.store(sums, task.matrices[kForQueries], top, task.left);
  }
};

/// The gradients of a block of keys and of their values. Scores are transposed here.
template <typename T, int Width, bool IsLong>
struct KeyGradientTeam : TeamAttention<T> {
  using Tiles = TeamTiles<T, Width>;
  static constexpr int kResident = Width <= 32 ? 2 : 1;

  PYNEEDLE_INLINE void operator()(const Team<Tiles::kMembers>& team, int64_t number,
                                  T* local) const {
    const Tiles tiles(team, local + this->kTaskElements);
    const auto& task = this->template share_task<Tiles, false>(team, number, local);
    const AttentionShape& shape = this->shape;
    const int64_t& top = task.top;
    typename Tiles::Sums for_keys = {};
    typename Tiles::Sums for_values = {};
    if (IsLong) {
      tiles.store(for_keys, task.matrices[kForKeys], top, task.left);
      tiles.store(for_values, task.matrices[kForValues], top, task.left);
    }
    const int64_t first = larger(top + 1 - shape.visible_keys(0, this->causal), 0);
    int64_t next = this->template next_block<true>(tiles, task, first);
#pragma nounroll
    for (int64_t query = next; query < shape.queries; query = next) {
      typename Tiles::Scores scores;
      typename Tiles::Scores slopes;
      tiles.score({task.matrices[kKeys], top}, {task.matrices[kQueries], query, this->scale},
                  scores);
      tiles.score({task.matrices[kValues], top}, {task.matrices[kGrad], query}, slopes);
      auto grad = tiles.request(task.matrices[kGrad], query, task.left);
      this->template differentiate_block<true>(task, query + tiles.column(), top + tiles.row(),
                                               this->stored_levels(), this->scale, scores, slopes);
      tiles.add_product(scores, grad, for_values);
      auto queries = tiles.request(task.matrices[kQueries], query, task.left);
      tiles.add_product(slopes, queries, for_keys);
      next = this->template next_block<true>(tiles, task, query + Tiles::kBlock);
      if (IsLong && this->ends_run(query, next, shape.queries)) {
        const bool is_last = next >= shape.queries;
        tiles.end_run(for_keys, task.matrices[kForKeys], top, task.left, is_last);
        tiles.end_run(for_values, task.matrices[kForValues], top, task.left, is_last);
      }
    }
    tiles.store(for_keys, task.matrices[kForKeys], top, task.left);
    tiles.store(for_values, task.matrices[kForValues], top, task.left);
  }
};

}  // namespace pyneedle::attn
