#pragma once

// The tile that every kernel on tensor cores multiplies on. A *warp* is 32 neighbouring members of
// a team, its *lanes*, which hold blocks of the factors and the sums between them as PTX's `mma`
// lays them out. Lane 4g + t has, of a block of
//
//   A (16 x 8 words)   word t and word t + 4 of rows g and g + 8
//   B (8 words x 8)    word t and word t + 4 of column g
//   sums (16 x 8)      columns 2t and 2t + 1 of rows g and g + 8
//
// The twin, for any other device, has the same layout and needs no sub-group. Where `mma` takes a
// word from another lane's register, the twin reads it from the local memory that it was loaded
// from. So that memory must stay as it is until the fragments have been multiplied.

#include "kernels/gemm/tensor_local.hpp"
#include "launch/team.hpp"

namespace pyneedle::gemm::tensor {

inline constexpr int kWarpSize = 32;
/// The rows of A, or columns of B, in one block of fragments.
inline constexpr int kBlock = 16;
/// The words of depth that one `multiply` takes.
inline constexpr int kStepWords = 8;

/// A lane's share of M x N blocks of sums. `values[i][j][e]` is in row `16 * i + warp.row(e)` and
/// column `8 * j + warp.column(e)`.
template <int M, int N>
struct Sums {
  float values[M][2 * N][4] = {};
};

/// One step of the depth of `Blocks` blocks of a factor.
template <int Blocks, bool IsLeft, bool Native>
struct Fragments {
  Word words[Blocks][4];
};

template <int Blocks, bool IsLeft>
struct Fragments<Blocks, IsLeft, false> {
  LocalMatrix matrix;
  Lines lines;
  int side;
  int depth;
};

/// All lanes of a warp must make the same calls, with the same matrices and positions.
template <bool Tf32 = false, bool Native = kHasInstructions>
class Warp {
 public:
  static constexpr int kWordValues = Tf32 ? 1 : 2;
  /// The depth of one `multiply`.
  static constexpr int kStep = kStepWords * kWordValues;

  template <int M>
  using Left = Fragments<M, true, Native>;
  template <int N>
  using Right = Fragments<N, false, Native>;

  /// 16-bit factors are bfloat16 unless `float16`.
  PYNEEDLE_INLINE explicit Warp(int member, bool float16 = false)
      : member_(member), float16_(float16) {}

  /// Among the warps of its team.
  [[nodiscard]] PYNEEDLE_INLINE int index() const { return member_ / kWarpSize; }
  [[nodiscard]] PYNEEDLE_INLINE int lane() const { return member_ % kWarpSize; }
  [[nodiscard]] PYNEEDLE_INLINE int row(int element) const {
    return (lane() / 4) + (element / 2 * 8);
  }
  [[nodiscard]] PYNEEDLE_INLINE int column(int element) const {
    return (lane() % 4 * 2) + (element % 2);
  }

  /// Rows from `side` and one step from `depth`, which are multiples of kBlock and of kStep.
  template <int M>
  [[nodiscard]] PYNEEDLE_INLINE Left<M> left(LocalMatrix matrix, Lines lines, int side,
                                             int depth) const {
    return load<M, true>(matrix, lines, side, depth);
  }

  /// The same for columns of B.
  template <int N>
  [[nodiscard]] PYNEEDLE_INLINE Right<N> right(LocalMatrix matrix, Lines lines, int side,
                                               int depth) const {
    return load<N, false>(matrix, lines, side, depth);
  }

  /// sums += a * b
  template <int M, int N>
  PYNEEDLE_INLINE void multiply(Sums<M, N>& sums, const Left<M>& a, const Right<N>& b) const {
    if constexpr (!Native) {
      multiply_as_twin(sums, a, b);
    } else if constexpr (Tf32) {
      multiply_as<Format::tf32>(sums, a, b);
    } else if (float16_) {
      multiply_as<Format::float16>(sums, a, b);
    } else {
      multiply_as<Format::bfloat16>(sums, a, b);
    }
  }

  /// Rounds two values to a word of 16-bit factors.
  [[nodiscard]] PYNEEDLE_INLINE Word pack(float first, float second) const {
    return tensor::pack<Native>(first, second, float16_);
  }

  /// Rounds the sums to 16 bits, and writes their rows as lines, from `line` and `position` on,
  /// which are multiples of 8.
  template <int M, int N>
  PYNEEDLE_INLINE void store(const Sums<M, N>& sums, LocalMatrix matrix, int line,
                             int position) const {
#pragma unroll
    for (int i = 0; i < 2 * M; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * N; ++j) {
        const float* pair = sums.values[i / 2][j] + (i % 2 * 2);
        *matrix.from_line(line + (8 * i)).at(row(0), (position + (8 * j) + column(0)) / 2) =
            pack(pair[0], pair[1]);
      }
    }
  }

  /// The local words that the twin's `as_left` needs for each warp.
  template <int M, int N>
  static constexpr int kSpareWords = LocalMatrix::words_for(M * kBlock, N* kStepWords);

  /// Rounds the sums to 16 bits, as the A of a further product whose depth is their columns.
  /// The twin passes them through `spare`, between two barriers, so the whole team must call it.
  template <int Size, int M, int N>
  PYNEEDLE_INLINE void as_left(const Team<Size>& team, const Sums<M, N>& sums, Left<M> (&steps)[N],
                               Word* spare) const {
    static_assert(!Tf32);
    if constexpr (Native) {
#pragma unroll
      for (int i = 0; i < M; ++i) {
#pragma unroll
        for (int j = 0; j < 4 * N; ++j) {
          const float* pair = sums.values[i][j / 2] + (j % 2 * 2);
          steps[j / 4].words[i][j % 4] = pack(pair[0], pair[1]);
        }
      }
    } else {
      const auto matrix = LocalMatrix::of(spare + (index() * kSpareWords<M, N>), N * kStepWords);
      team.barrier();
      store(sums, matrix, 0, 0);
      team.barrier();
#pragma unroll
      for (int j = 0; j < N; ++j) steps[j] = left<M>(matrix, Lines::along_depth, 0, j * kStep);
    }
  }

  /// Combines each value with those of the three other lanes that hold the same rows, and gives all
  /// four the same result. `combine` must commute. The twin passes `Count` words for each member
  /// through `spare`, between two barriers, so the whole team must call it.
  template <int Size, int Count, typename Combine>
  PYNEEDLE_INLINE void fold_rows(const Team<Size>& team, float (&values)[Count], Word* spare,
                                 const Combine& combine) const {
    if constexpr (Native) {
#pragma unroll
      for (float& value : values) {
        value = combine(value, ptx::exchange<1>(value));
        value = combine(value, ptx::exchange<2>(value));
      }
    } else {
      team.barrier();
#pragma unroll
      for (int i = 0; i < Count; ++i) spare[(i * Size) + member_] = bits_of(values[i]);
      team.barrier();
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const Word* four = spare + (i * Size) + (member_ / 4 * 4);
        values[i] = combine(combine(float_of(four[0]), float_of(four[1])),
                            combine(float_of(four[2]), float_of(four[3])));
      }
    }
  }

 private:
  using Pair = simd::Vec<float, 2>;

  static PYNEEDLE_INLINE float float_of(Word word) { return __builtin_bit_cast(float, word); }
  static PYNEEDLE_INLINE Word bits_of(float value) { return __builtin_bit_cast(Word, value); }

  template <int Blocks, bool IsLeft>
  [[nodiscard]] PYNEEDLE_INLINE Fragments<Blocks, IsLeft, Native> load(LocalMatrix matrix,
                                                                       Lines lines, int side,
                                                                       int depth) const {
    if constexpr (Native) {
      Fragments<Blocks, IsLeft, Native> fragments;
#pragma unroll
      for (int i = 0; i < Blocks; ++i) {
        load_block<IsLeft>(fragments.words[i], matrix, lines, side + (i * kBlock), depth);
      }
      return fragments;
    } else {
      return {matrix, lines, side, depth};
    }
  }

  /// A block is four quarters, one for each register. A's go down the side first, and B's along the
  /// depth, so that the two registers of each half of its columns are neighbours.
  template <bool IsLeft>
  PYNEEDLE_INLINE void load_block(Word (&words)[4], LocalMatrix matrix, Lines lines, int side,
                                  int depth) const {
    const auto side_of = [](int quarter) PYNEEDLE_INLINE_LAMBDA {
      return (IsLeft ? quarter % 2 : quarter / 2) * 8;
    };
    const auto depth_of = [](int quarter) PYNEEDLE_INLINE_LAMBDA {
      return (IsLeft ? quarter / 2 : quarter % 2) * (kStep / 2);
    };
    const int quarter = lane() / 8;
    const int line = lane() % 8;
    if (lines == Lines::along_depth) {
      const int word = (depth + depth_of(quarter)) / kWordValues;
      ptx::load_matrices<false>(words, matrix.from_line(side).at(side_of(quarter) + line, word));
    } else if constexpr (Tf32) {  // ldmatrix transposes only 16-bit values
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words[i] = *matrix.from_line(depth).at(depth_of(i) + (lane() % 4),
                                               side + side_of(i) + (lane() / 4));
      }
    } else {
      const int word = (side + side_of(quarter)) / 2;
      ptx::load_matrices<true>(words, matrix.from_line(depth).at(depth_of(quarter) + line, word));
    }
    if constexpr (Tf32) {
#pragma unroll
      for (Word& word : words) word = ptx::round_to<Format::tf32>(float_of(word));
    }
  }

  template <Format F, int M, int N>
  static PYNEEDLE_INLINE void multiply_as(Sums<M, N>& sums, const Left<M>& a, const Right<N>& b) {
#pragma unroll
    for (int j = 0; j < 2 * N; ++j) {
      const Word* half = b.words[j / 2] + (j % 2 * 2);
#pragma unroll
      for (int i = 0; i < M; ++i) ptx::multiply<F>(sums.values[i][j], a.words[i], half[0], half[1]);
    }
  }

  /// Word `word` of the step, as the lanes that own it would hold it, for `Near` neighbouring rows
  /// or columns from `first` on in every eight.
  template <int Near, typename Factor, int Count>
  PYNEEDLE_INLINE void read(const Factor& factor, int word, int first,
                            Pair (&values)[Count]) const {
    const LocalMatrix matrix = factor.matrix;
    const int depth = factor.depth + (word * kWordValues);
    Word words[Count];
    if (factor.lines == Lines::along_depth) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        words[i] = *matrix.from_line(factor.side + (i / Near * 8))
                        .at(first + (i % Near), depth / kWordValues);
      }
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const int side = factor.side + (i / Near * 8) + first;
        if constexpr (Tf32) {
          words[i] = matrix.at(depth, side)[i % Near];
        } else {
          words[i] = matrix.half_at(depth, side)[i % Near] |
                     (Word{matrix.half_at(depth + 1, side)[i % Near]} << 16);
        }
      }
    }
    unpack(words, values);
  }

  template <int Count>
  PYNEEDLE_INLINE void unpack(const Word (&words)[Count], Pair (&values)[Count]) const {
    const auto decode = [&]<typename Stored>() PYNEEDLE_INLINE_LAMBDA {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        values[i] = {Stored::template decode<float>(words[i] & 0xFFFFU),
                     Stored::template decode<float>(words[i] >> 16)};
      }
    };
    if constexpr (Tf32) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        // To 10 bits of fraction, with ties away from zero.
        const float value = float_of(words[i]);
        values[i].x = value != value ? value : float_of((words[i] + 0x1000U) & ~0x1FFFU);
      }
    } else if (float16_) {
      decode.template operator()<HalfFormat>();
    } else {
      decode.template operator()<BrainFormat>();
    }
  }

  template <int M, int N>
  PYNEEDLE_INLINE void multiply_as_twin(Sums<M, N>& sums, const Left<M>& a,
                                        const Right<N>& b) const {
#pragma nounroll
    for (int word = 0; word < kStepWords; ++word) {
      Pair rows[2 * M];
      Pair columns[4 * N];
      read<1>(a, word, row(0), rows);
      read<2>(b, word, column(0), columns);
#pragma unroll
      for (int i = 0; i < 2 * M; ++i) {
#pragma unroll
        for (int j = 0; j < 4 * N; ++j) {
          float& sum = sums.values[i / 2][j / 2][(i % 2 * 2) + (j % 2)];
          sum += rows[i].x * columns[j].x;
          if constexpr (!Tf32) sum += rows[i].y * columns[j].y;
        }
      }
    }
  }

  int member_;
  bool float16_;
};

}  // namespace pyneedle::gemm::tensor
