#pragma once

// The two products of attention on tensor cores. A team owns a block of rows, 16 for each of its
// warps, and walks over blocks of the other kind. Both lie in local memory as 16-bit *tiles*.

#include "kernels/attention/gpu_problem.hpp"
#include "kernels/gemm/tensor_warp.hpp"

namespace pyneedle::attn {

namespace tensor = gemm::tensor;

/// The bits of either 16-bit float.
using Bits16 = std::uint16_t;

/// Heads have at most `Width` values, and a step of the walk takes `Walk` rows. There are two
/// tiles for the walk, and `OwnTiles` for the team's rows.
template <int Width, int Walk, int OwnTiles>
class TensorTiles {
  using LocalMatrix = tensor::LocalMatrix;
  using Warp = tensor::Warp<>;
  using Word = tensor::Word;

 public:
  static constexpr int kWarps = 4;
  static constexpr int kMembers = kWarps * tensor::kWarpSize;
  static constexpr int kBlock = kWarps * tensor::kBlock;
  static constexpr int kWidth = Width;
  static constexpr int kWalk = Walk;

 private:
  static constexpr int kSteps = Walk / tensor::kBlock;
  /// A result's columns come in parts, and those that a narrow head lacks are not multiplied.
  static constexpr int kPartBlocks = 2;
  static constexpr int kPartWidth = kPartBlocks * tensor::kBlock;
  static constexpr int kParts = Width / kPartWidth;
  static constexpr int kChunkValues = simd::kChunk<Bits16>;
  static constexpr int kOwnWords = LocalMatrix::words_for(kBlock, Width / 2);
  static constexpr int kWalkWords = LocalMatrix::words_for(Walk, Width / 2);
  static constexpr int kVotesAt = (OwnTiles * kOwnWords) + (2 * kWalkWords);
  static constexpr int kSpareAt = kVotesAt + (kMembers / 4);

 public:
  static constexpr int kLocalWords = kSpareAt + (kWarps * Warp::kSpareWords<1, kSteps>);

  /// A member has two rows of its warp's scores and of its result: the *halves* 0 and 1.
  using Scores = tensor::Sums<1, kSteps>;
  using Result = tensor::Sums<1, kPartBlocks>[kParts];
  /// How many columns of the scores a member has.
  static constexpr int kColumns = Walk / 4;

  PYNEEDLE_INLINE TensorTiles(const Team<kMembers>& team, float* local, bool is_float16)
      : team_(team),
        warp_(team.member(), is_float16),
        local_(reinterpret_cast<Word*>(local)),
        is_float16_(is_float16) {}

  [[nodiscard]] PYNEEDLE_INLINE LocalMatrix own(int tile) const {
    return LocalMatrix::of(local_ + (tile * kOwnWords), Width / 2);
  }
  [[nodiscard]] PYNEEDLE_INLINE LocalMatrix walked(int tile) const {
    return LocalMatrix::of(local_ + (OwnTiles * kOwnWords) + (tile * kWalkWords), Width / 2);
  }

  [[nodiscard]] PYNEEDLE_INLINE int member() const { return team_.member(); }
  /// Where in the block a member's rows and columns lie.
  [[nodiscard]] PYNEEDLE_INLINE int row(int half) const { return warp_top() + warp_.row(2 * half); }
  [[nodiscard]] PYNEEDLE_INLINE int column(int index) const {
    return (index / 2 * 8) + warp_.column(index);
  }
  /// True for one of the members that share two rows.
  [[nodiscard]] PYNEEDLE_INLINE bool leads_rows() const { return column(0) == 0; }

  template <int Blocks>
  static PYNEEDLE_INLINE float& at(tensor::Sums<1, Blocks>& sums, int half, int index) {
    return sums.values[0][index / 2][(2 * half) + (index % 2)];
  }

  /// Calls `visit(half, index)` for each of a member's values in so many columns.
  template <int Columns = kColumns, typename Visit>
  static PYNEEDLE_INLINE void for_each(const Visit& visit) {
    PYNEEDLE_UNROLL_ON_GPU
    for (int i = 0; i < 2 * Columns; ++i) visit(i % 2, i / 2);
  }

  /// Starts to fill a tile with the rows from `top`. What lies outside the matrix is zero.
  template <int Rows>
  PYNEEDLE_INLINE void request(LocalMatrix tile, const HeadMatrix<Bits16>& matrix,
                               int64_t top) const {
    const auto rows = static_cast<int>(smaller(matrix.rows - top, Rows));
    const auto columns = static_cast<int>(matrix.columns);
    if (matrix.in_quads) {
      const Bits16* const corner = matrix.at(top, 0);
      const int64_t pitch = matrix.row_stride;
      for_each_chunk<Rows>([&](int row, int column) PYNEEDLE_INLINE_LAMBDA {
        const bool exists = row < rows && column < columns;
        tensor::Copies<>::start(tile.at(row, column / 2),
                                corner + (exists ? (row * pitch) + column : 0), exists);
      });
    } else {
      for_each_value<Rows>([&](int row, int column) PYNEEDLE_INLINE_LAMBDA {
        const bool exists = row < rows && column < columns;
        *tile.half_at(row, column) = exists ? *matrix.at(top + row, column) : Bits16{0};
      });
    }
    tensor::Copies<>::commit();
  }

  /// After it, every tile that was requested is filled, and no member still reads an earlier one.
  PYNEEDLE_INLINE void await() const {
    tensor::Copies<>::wait<0>();
    team_.barrier();
  }

  /// own @ walked^T, for rows of `size` values.
  [[nodiscard]] PYNEEDLE_INLINE Scores score(LocalMatrix own, LocalMatrix walked,
                                             int64_t size) const {
    constexpr auto kLines = tensor::Lines::along_depth;
    Scores scores;
    PYNEEDLE_UNROLL_ON_GPU
    for (int depth = 0; depth < Width; depth += Warp::kStep) {
      if (depth >= size) continue;
      warp_.multiply(scores, warp_.left<1>(own, kLines, warp_top(), depth),
                     warp_.right<kSteps>(walked, kLines, 0, depth));
    }
    return scores;
  }

  /// result += weights @ walked, with the weights rounded to 16 bits. The whole team must call it.
  PYNEEDLE_INLINE void add_product(const Scores& weights, LocalMatrix walked, int64_t size,
                                   Result& result) const {
    Warp::Left<1> steps[kSteps];
    warp_.as_left(team_, weights, steps, local_ + kSpareAt);
    PYNEEDLE_UNROLL_ON_GPU
    for (int part = 0; part < kParts; ++part) {
      if (part * kPartWidth >= size) continue;
      PYNEEDLE_UNROLL_ON_GPU
      for (int step = 0; step < kSteps; ++step) {
        warp_.multiply(result[part], steps[step],
                       warp_.right<kPartBlocks>(walked, tensor::Lines::along_side,
                                                part * kPartWidth, step * Warp::kStep));
      }
    }
  }

  /// Combines a value for each half with those of the rest of its row. The whole team must call it.
  template <typename Combine>
  PYNEEDLE_INLINE void fold_rows(float (&values)[2], const Combine& combine) const {
    warp_.fold_rows(team_, values, local_ + kSpareAt, combine);
  }

  /// The dot products of a member's rows in two of the team's tiles. The whole team must call it.
  PYNEEDLE_INLINE void dot_rows(LocalMatrix a, LocalMatrix b, float (&products)[2]) const {
    products[0] = products[1] = 0;
#pragma nounroll
    for (int word = column(0) / 2; word < Width / 2; word += 4) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto terms = widened(*a.at(row(half), word)) * widened(*b.at(row(half), word));
        products[half] += terms.x + terms.y;
      }
    }
    fold_rows(products, [](float x, float y) { return x + y; });
  }

  [[nodiscard]] PYNEEDLE_INLINE bool any(bool holds) const {
    return holds_for_any(team_, holds, local_ + kVotesAt);
  }

  static PYNEEDLE_INLINE void scale_rows(Result& result, const float (&factors)[2]) {
    for_each_sum(result, [&](float& sum, int half, int /*index*/)
                             PYNEEDLE_INLINE_LAMBDA { sum *= factors[half]; });
  }

  /// Rounds the result and writes it from row `top` on. It passes through one of the team's tiles,
  /// so that neighbours write neighbouring memory. The whole team must call it.
  PYNEEDLE_INLINE void store(const Result& result, LocalMatrix tile,
                             const HeadMatrix<Bits16>& matrix, int64_t top) const {
    await();
    PYNEEDLE_UNROLL_ON_GPU
    for (int part = 0; part < kParts; ++part) {
      warp_.store(result[part], tile, warp_top(), part * kPartWidth);
    }
    team_.barrier();
    const auto rows = static_cast<int>(smaller(matrix.rows - top, kBlock));
    const auto columns = static_cast<int>(matrix.columns);
    if (matrix.in_quads) {
      for_each_chunk<kBlock>([&](int row, int column) PYNEEDLE_INLINE_LAMBDA {
        if (row >= rows || column >= columns) return;
        tensor::store_chunk(reinterpret_cast<Word*>(matrix.at(top + row, column)),
                            simd::load_aligned<std::uint32_t>(tile.at(row, column / 2)));
      });
      return;
    }
    for_each_value<kBlock>([&](int row, int column) PYNEEDLE_INLINE_LAMBDA {
      if (row < rows && column < columns)
        *matrix.at(top + row, column) = *tile.half_at(row, column);
    });
  }

  /// Writes the result as it is, to so many contiguous rows.
  // NOLINTNEXTLINE(readability-non-const-parameter): it is written in dependent code.
  PYNEEDLE_INLINE void store(Result& result, float* to, int64_t rows, int columns) const {
    for_each_sum(result, [&](float sum, int half, int index) PYNEEDLE_INLINE_LAMBDA {
      if (row(half) >= rows || column(index) >= columns) return;
      to[(row(half) * columns) + column(index)] = sum;
    });
  }

 private:
  [[nodiscard]] PYNEEDLE_INLINE int warp_top() const { return warp_.index() * tensor::kBlock; }

  [[nodiscard]] PYNEEDLE_INLINE simd::Vec<float, 2> widened(Word word) const {
    using Floats = simd::Vec<float, 2>;
    const simd::Vec<std::uint32_t, 2> bits{word & 0xFFFFU, word >> 16U};
    return is_float16_ ? HalfFormat::decode<Floats>(bits) : BrainFormat::decode<Floats>(bits);
  }

  /// Calls `visit(sum, half, index)` for each of a member's sums.
  template <typename Visit>
  static PYNEEDLE_INLINE void for_each_sum(Result& result, const Visit& visit) {
    constexpr int kPartColumns = kPartWidth / 4;
    for_each<Width / 4>([&](int half, int index) PYNEEDLE_INLINE_LAMBDA {
      visit(at(result[index / kPartColumns], half, index % kPartColumns), half, index);
    });
  }

  /// Calls `visit(row, column)` for a member's share of a tile's chunks.
  template <int Rows, typename Visit>
  PYNEEDLE_INLINE void for_each_chunk(const Visit& visit) const {
    constexpr int kAcross = Width / kChunkValues;
#pragma nounroll
    for (int row = member() / kAcross; row < Rows; row += kMembers / kAcross) {
      visit(row, member() % kAcross * kChunkValues);
    }
  }

  /// The same for its single values.
  template <int Rows, typename Visit>
  PYNEEDLE_INLINE void for_each_value(const Visit& visit) const {
#pragma nounroll
    for (int row = member() / Width; row < Rows; row += kMembers / Width) {
      visit(row, member() % Width);
    }
  }

  Team<kMembers> team_;
  Warp warp_;
  Word* local_;
  bool is_float16_;
};

}  // namespace pyneedle::attn
