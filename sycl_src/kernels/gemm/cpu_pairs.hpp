#pragma once

// Packing for the pair tile. An odd depth ends in a pair whose second half is zero.

#include "kernels/gemm/cpu_tile.hpp"
#include "kernels/gemm/matrix.hpp"

namespace pyneedle::gemm {

/// Both must hold values of bfloat16, whose low halves are zero.
template <int N>
PYNEEDLE_INLINE simd::Vec<Pair, N> pair_up(simd::Vec<float, N> first, simd::Vec<float, N> second) {
  using Words = simd::Vec<Pair, N>;
  return (__builtin_bit_cast(Words, first) >> 16) | __builtin_bit_cast(Words, second);
}

/// Reads 16 neighbours as 8 pairs. `count`, if given, is how many of them exist.
template <typename... Count>
PYNEEDLE_INLINE simd::Vec<Pair, 8> load_pairs(const BFloat16* from, Count... count) {
  return __builtin_bit_cast(simd::Vec<Pair, 8>,
                            (simd::load<std::uint16_t, 16>(&from->bits, count...)));
}

template <typename... Count>
PYNEEDLE_INLINE simd::Vec<Pair, 8> load_pairs(RoundingIn<BFloat16> from, Count... count) {
  return __builtin_bit_cast(simd::Vec<Pair, 8>,
                            (simd::encode<BFloat16, 16>(simd::load(from.data, count...))));
}

/// Calls `body` with a pointer that reads these values as bfloat16.
template <typename Body>
PYNEEDLE_INLINE void visit_bfloat16(FactorsIn from, const Body& body) {
  from.visit_bfloat16(body);
}

template <typename Body>
PYNEEDLE_INLINE void visit_bfloat16(const float* from, const Body& body) {
  body(RoundingIn<BFloat16>{from});
}

/// Packs a panel of `depth` x `columns` values as rows of pairs, `width` apart.
template <typename From>
struct PairPacker {
  From corner;
  int64_t row_stride;
  int64_t column_stride;
  int64_t depth;
  int64_t columns;
  Pair* to;
  int64_t width;

  PYNEEDLE_INLINE void pack() const {
    if (column_stride == 1) return interleave_rows();
    if (row_stride == 1) return transpose_columns();
    gather();
  }

 private:
  PYNEEDLE_INLINE void interleave_rows() const {
    const int64_t whole = columns / 16 * 16;
    Pair* line = to;
#pragma nounroll
    for (int64_t k = 0; k < depth; k += 2, line += width) {
      const From first = corner + (k * row_stride);
      const From second = first + row_stride;
      const bool has_second = k + 1 < depth;
      int64_t i = 0;
#pragma nounroll
      for (; has_second && i < whole; i += 16) {
        simd::store(line + i,
                    pair_up<16>(simd::load<float>(first + i), simd::load<float>(second + i)));
      }
#pragma nounroll
      for (; i < width; i += 16) {
        simd::store(line + i,
                    pair_up<16>(simd::load<float>(first + i, columns - i),
                                simd::load<float>(second + i, has_second ? columns - i : 0)));
      }
    }
  }

  /// The pairs lie in memory already, so they move as words.
  PYNEEDLE_INLINE void transpose_columns() const {
    using Words = simd::Vec<Pair, 8>;
    const int64_t whole = depth / 16 * 16;
#pragma nounroll
    for (int64_t column = 0; column < width; column += 8) {
      const From top = corner + (column * column_stride);
      Words square[8];
#pragma nounroll
      for (int64_t k = 0; k < whole; k += 16) {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          square[i] = column + i < columns ? load_pairs(top + (k + (i * column_stride))) : Words(0);
        }
        store_square<Pair>(square, to + (k / 2 * width) + column, width, 8);
      }
      if (whole < depth) transpose_end(top + whole, column, whole);
    }
  }

  PYNEEDLE_INLINE void transpose_end(From from, int64_t column, int64_t k) const {
#pragma nounroll
    for (int64_t i = column; i < column + 8; ++i, from += column_stride) {
      const simd::Vec<Pair, 8> pairs = load_pairs(from, i < columns ? depth - k : 0);
#pragma nounroll
      for (int row = 0; k + (2 * row) < depth; ++row)
        to[(((k / 2) + row) * width) + i] = pairs[row];
    }
  }

  PYNEEDLE_INLINE void gather() const {
    const auto bits = [&](int64_t k, int64_t i) PYNEEDLE_INLINE_LAMBDA {
      if (k >= depth || i >= columns) return Pair{0};
      return __builtin_bit_cast(Pair, float(corner[(k * row_stride) + (i * column_stride)]));
    };
#pragma nounroll
    for (int64_t k = 0; k < depth; k += 2) {
#pragma nounroll
      for (int64_t i = 0; i < width; ++i)
        to[(k / 2 * width) + i] = (bits(k, i) >> 16) | bits(k + 1, i);
    }
  }
};

/// As Matrix::pack_panel, with a row of pairs for each two rows of `block`.
template <typename T>
// NOLINTNEXTLINE(readability-non-const-parameter): it is written in dependent code.
PYNEEDLE_INLINE void pack_pairs(const Matrix<T>& matrix, const Block& block, Pair* to) {
  visit_bfloat16(
      matrix.at(block.row, block.column), [&]<typename From>(From from) PYNEEDLE_INLINE_LAMBDA {
        PairPacker<From>{
            from, matrix.row_stride,          matrix.column_stride, block.rows, block.columns,
            to,   round_up(block.columns, 16)}
            .pack();
      });
}

/// As Matrix::copy, with each two neighbours in a row as a pair. `pitch` counts pairs.
template <typename Operand>
PYNEEDLE_INLINE void copy_pairs(const Operand& operand, const Block& block, Pair* to,
                                int64_t pitch) {
  auto* const halves = reinterpret_cast<BFloat16*>(to);
  operand.template copy<16>(block, halves, 2 * pitch);
  if (block.columns % 2 == 0) return;
#pragma nounroll
  for (int64_t row = 0; row < block.rows; ++row) halves[(row * 2 * pitch) + block.columns].bits = 0;
}

}  // namespace pyneedle::gemm
