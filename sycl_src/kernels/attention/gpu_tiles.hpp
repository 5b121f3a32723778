#pragma once

// The two products of attention's GPU schedule, for a team that owns one block of rows.
//
// Operands of any width pass through local memory a slab at a time, and the next slab travels
// while this one is multiplied. The products end with a barrier, so local memory is free again.

#include "kernels/attention/gpu_problem.hpp"
#include "kernels/common/lanes.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/common/simd.hpp"
#include "launch/team.hpp"

namespace pyneedle::attn {

template <typename T>
using Quad = simd::Vec<T, 4>;

/// One member's share of a rectangle, on its way from device memory to local memory. What lies
/// outside the matrix is zero.
template <typename T, int Members, int Rows, int Columns>
class Slab {
 public:
  PYNEEDLE_INLINE Slab(int member, const HeadMatrix<T>& matrix, int64_t top, int64_t left)
      : member_(member), matrix_(matrix) {
    fetch(top, left);
  }

  /// Starts the loads. Only quads are asked for early: other layouts would need too many registers.
  PYNEEDLE_INLINE void fetch(int64_t top, int64_t left) {
    top_ = top;
    left_ = left;
    const int64_t first = top + (member_ / kAcross);
    const int64_t column = left + (member_ % kAcross * 4);
    const bool loads = matrix_.in_quads && column < matrix_.columns;
    const int rows = loads ? static_cast<int>(smaller(matrix_.rows - first, Rows)) : 0;
    const T* from = matrix_.at(first, 0) + column;
#pragma unroll
    for (int i = 0; i < kCount; ++i, from += kRowStep * matrix_.row_stride) {
      quads_[i] = i * kRowStep < rows ? simd::load_aligned<T, 4>(from) : Quad<T>(0);
    }
  }

  PYNEEDLE_INLINE void fetch_below() { fetch(top_ + Rows, left_); }

  PYNEEDLE_INLINE void put(T* to, int pitch, T factor = 1) const {
    if (matrix_.in_quads) {
      to += (member_ / kAcross * pitch) + (member_ % kAcross * 4);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        simd::store_aligned<T, 4>(to + (i * kRowStep * pitch), quads_[i] * factor);
      }
      return;
    }
    const bool is_transposed = matrix_.row_stride == 1;
#pragma nounroll
    for (unsigned i = member_; i < Rows * Columns; i += Members) {
      const unsigned row = is_transposed ? i % Rows : i / Columns;
      const unsigned column = is_transposed ? i / Rows : i % Columns;
      const bool is_inside = top_ + row < matrix_.rows && left_ + column < matrix_.columns;
      to[(row * pitch) + column] = is_inside ? *matrix_.at(top_ + row, left_ + column) * factor : 0;
    }
  }

 private:
  static constexpr int kAcross = Columns / 4;
  static constexpr int kRowStep = Members / kAcross;
  static constexpr int kCount = Rows / kRowStep;

  int member_;
  const HeadMatrix<T>& matrix_;
  int64_t top_ = 0;
  int64_t left_ = 0;
  Quad<T> quads_[kCount];
};

template <typename T>
inline constexpr int kTeamSide = 64 / sizeof(T);

/// A team is a square of members. Each holds 4 x 4 scores of a block, and sums for the same four
/// rows, which are `Width` wide across the team.
template <typename T, int Width>
class TeamTiles {
 public:
  static constexpr int kSide = kTeamSide<T>;
  static constexpr int kMembers = kSide * kSide;
  static constexpr int kBlock = 4 * kSide;
  static constexpr int kWidth = Width;

 private:
  static constexpr int kDepth = 32;
  // These pitches put the rows that neighbours touch in different banks.
  static constexpr int kDepthPitch = kDepth + 4;
  static constexpr int kWeightPitch = kBlock + kSide;
  static constexpr int kWeightsAt = 2 * kBlock * kDepthPitch;
  static constexpr int kPartsAt = kWeightsAt + (kBlock * kWeightPitch);
  static constexpr int kSlabRows = smaller(kBlock, 2 * kBlock * kDepth / Width);
  static constexpr int kRun = smaller(4, Width / kSide);
  static constexpr int kRuns = Width / kSide / kRun;
  using Run = simd::Vec<T, kRun>;

 public:
  static constexpr int kLocalElements = kPartsAt + (kBlock * kSide);

  using Scores = T[4][4];
  using Sums = Run[4][kRuns];
  using RowSlab = Slab<T, kMembers, kSlabRows, Width>;

  // Pairs of members read the same right-hand quad, which local memory serves as one.
  PYNEEDLE_INLINE TeamTiles(const Team<kMembers>& team, T* local)
      : team_(team),
        local_(local),
        down_((team.member() / (2 * kSide) * 2) + (team.member() % 2)),
        across_(team.member() / 2 % kSide) {}

  /// Where in the block this member's first score lies. The others follow `kSide` apart.
  [[nodiscard]] PYNEEDLE_INLINE int row() const { return down_; }
  [[nodiscard]] PYNEEDLE_INLINE int column() const { return across_; }

  /// A block of rows, and a factor for them.
  struct Factor {
    const HeadMatrix<T>& matrix;
    int64_t top;
    T scale = 1;
  };

  /// scores = a @ b^T. Swapping the two gives the transpose, bit for bit.
  PYNEEDLE_INLINE void score(const Factor& a, const Factor& b, Scores& scores) const {
    const int member = team_.member();
    T* const right = local_ + (kBlock * kDepthPitch);
    for_each_score([&](int i, int j) { scores[i][j] = 0; });
    Slab<T, kMembers, kBlock, kDepth> next_a(member, a.matrix, a.top, 0);
    Slab<T, kMembers, kBlock, kDepth> next_b(member, b.matrix, b.top, 0);
    const T* const rows = local_ + (down_ * kDepthPitch);
    const T* const columns = right + (across_ * kDepthPitch);
    int64_t done = 0;
#pragma nounroll
    do {
      next_a.put(local_, kDepthPitch, a.scale);
      next_b.put(right, kDepthPitch, b.scale);
      team_.barrier();
      done += kDepth;
      if (done < a.matrix.columns) {
        next_a.fetch(a.top, done);
        next_b.fetch(b.top, done);
      }
#pragma nounroll
      for (int depth = 0; depth < kDepth; depth += 4) {
        for_each_score([&](int i, int j) {
          const Quad<T> x = quad(rows + (i * kSide * kDepthPitch) + depth);
          const Quad<T> y = quad(columns + (j * kSide * kDepthPitch) + depth);
#pragma unroll
          for (int lane = 0; lane < 4; ++lane) scores[i][j] += x[lane] * y[lane];
        });
      }
      team_.barrier();
    } while (done < a.matrix.columns);
  }

  /// Starts to load the part of a matrix that a block of weights will multiply.
  [[nodiscard]] PYNEEDLE_INLINE RowSlab request(const HeadMatrix<T>& matrix, int64_t top,
                                                int64_t left) const {
    return {team_.member(), matrix, top, left};
  }

  /// sums += weights @ source.
  PYNEEDLE_INLINE void add_product(const Scores& weights, RowSlab& source, Sums& sums) const {
    T* const rows = local_ + kWeightsAt + (down_ * kWeightPitch);
    const T* const columns = local_ + (across_ * kRun);
    for_each_score(
        [&](int i, int j) { (rows + across_)[((i * kWeightPitch) + j) * kSide] = weights[i][j]; });
#pragma unroll
    for (int first = 0; first < kBlock; first += kSlabRows) {
      source.put(local_, Width);
      team_.barrier();
      if (first + kSlabRows < kBlock) source.fetch_below();
#pragma nounroll
      for (int depth = 0; depth < kSlabRows; depth += 4) {
#pragma unroll
        for (int lane = 0; lane < 4; ++lane) {
          for_each_run([&](int i, int run) {
            const Quad<T> x = quad(rows + (i * kSide * kWeightPitch) + first + depth);
            const T* const y = columns + (depth * Width) + (lane * Width) + (run * kSide * kRun);
            sums[i][run] += x[lane] * simd::load_aligned<T, kRun>(y);
          });
        }
      }
      team_.barrier();
    }
  }

  /// Folds each of a member's four values with those of the others that hold the same row. A
  /// product must come between two calls.
  template <typename Combine>
  PYNEEDLE_INLINE void fold_rows(T (&values)[4], const Combine& combine) const {
    T* const parts = local_ + kPartsAt + (down_ * kSide);
#pragma unroll
    for (int i = 0; i < 4; ++i) (parts + across_)[i * kMembers] = values[i];
    team_.barrier();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int first = 0; first < kSide; first += 4) {
        const Quad<T> x = quad(parts + (i * kMembers) + first);
        const T folded = combine(combine(x[0], x[1]), combine(x[2], x[3]));
        values[i] = first == 0 ? folded : combine(values[i], folded);
      }
    }
  }

  /// Makes `scores[0]` the sums of the block's columns, for every member.
  PYNEEDLE_INLINE void sum_columns(Scores& scores) const {
    T* const parts = local_ + across_;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      parts[(down_ * kBlock) + (j * kSide)] =
          (scores[0][j] + scores[1][j]) + (scores[2][j] + scores[3][j]);
      scores[0][j] = 0;
    }
    team_.barrier();
#pragma nounroll
    for (int down = 0; down < kSide; ++down) {
#pragma unroll
      for (int j = 0; j < 4; ++j) scores[0][j] += parts[(down * kBlock) + (j * kSide)];
    }
  }

  /// Whether `holds` is true for any member. Local memory must be free, and is so again after it.
  [[nodiscard]] PYNEEDLE_INLINE bool any(bool holds) const {
    return holds_for_any(team_, holds, reinterpret_cast<std::uint32_t*>(local_));
  }

  static PYNEEDLE_INLINE void scale_rows(Sums& sums, const T (&factors)[4]) {
    for_each_run([&](int i, int run) { sums[i][run] *= factors[i]; });
  }

  /// Writes the sums that lie inside the matrix, whose rows must be contiguous.
  PYNEEDLE_INLINE void store(const Sums& sums, const HeadMatrix<T>& matrix, int64_t top,
                             int64_t left) const {
    const simd::ChunkAccess<kRun> access{matrix.in_quads};
    for_each_place(matrix, top, left, [&](int i, int run, T* to, int count) {
      access.store(to, sums[i][run], count);
    });
  }

  /// Settles the sums into totals that `store` left in the matrix, and that `factors` rescale
  /// first. A member reads only what it wrote. After the last run, the sums are whole again.
  PYNEEDLE_INLINE void end_run(Sums& sums, const HeadMatrix<T>& matrix, int64_t top, int64_t left,
                               bool is_last, const T (&factors)[4] = {1, 1, 1, 1}) const {
    const simd::ChunkAccess<kRun> access{matrix.in_quads};
    for_each_place(matrix, top, left, [&](int i, int run, T* kept, int count) {
      Run total = access.load(kept, count) * factors[i];
      settle(total, sums[i][run]);
      access.store(kept, total, count);
      if (is_last) sums[i][run] = total;
    });
  }

  template <typename Visit>
  static PYNEEDLE_INLINE void for_each_score(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < 16; ++i) visit(i / 4, i % 4);
  }

 private:
  template <typename Visit>
  static PYNEEDLE_INLINE void for_each_run(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < 4 * kRuns; ++i) visit(i % 4, i / 4);
  }

  /// Calls `visit(i, run, address, columns left)` for each run of sums that starts in the matrix.
  template <typename Visit>
  PYNEEDLE_INLINE void for_each_place(const HeadMatrix<T>& matrix, int64_t top, int64_t left,
                                      const Visit& visit) const {
    const int rows = static_cast<int>(smaller(matrix.rows - top, kBlock)) - down_;
    const int columns =
        static_cast<int>(larger(smaller(matrix.columns - left, Width), 0)) - (across_ * kRun);
    const int64_t step = kSide * matrix.row_stride;
    T* const corner = matrix.at(top + down_, 0) + left + (across_ * kRun);
    for_each_run([&](int i, int run) {
      const int first = run * kSide * kRun;
      if (i * kSide >= rows || first >= columns) return;
      visit(i, run, corner + (i * step) + first, columns - first);
    });
  }

  static PYNEEDLE_INLINE Quad<T> quad(const T* from) { return simd::load_aligned<T, 4>(from); }

  Team<kMembers> team_;
  T* local_;
  int down_;
  int across_;
};

}  // namespace pyneedle::attn
