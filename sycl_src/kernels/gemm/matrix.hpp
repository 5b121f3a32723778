#pragma once

#include "kernels/common/prefetch.hpp"
#include "kernels/gemm/factors.hpp"

namespace pyneedle::gemm {

/// A rectangle of a matrix.
struct Block {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

/// Copies or converts the whole vectors that cover `count` values.
template <int Lanes, typename From, typename To>
PYNEEDLE_INLINE void copy_vectors(From from, int64_t count, To* to) {
  if constexpr (std::is_same_v<From, FactorsIn>) {
    const auto copy = [&](auto typed)
                          PYNEEDLE_INLINE_LAMBDA { copy_vectors<Lanes>(typed, count, to); };
    if constexpr (std::is_same_v<To, BFloat16>) {
      from.visit_bfloat16(copy);
    } else {
      from.visit(copy);
    }
  } else if constexpr (Narrow<To> && std::is_same_v<From, RoundingIn<BFloat16>>) {
    copy_vectors<Lanes>(from.data, count, to);  // the store rounds
  } else if constexpr (Narrow<To> && std::is_convertible_v<From, const To*>) {
    copy_vectors<Lanes>(&from->bits, count, &to->bits);
  } else {
#pragma nounroll
    for (int64_t i = 0; i < count; i += Lanes) {
      simd::store(to + i, simd::load<Widened<To>, Lanes>(from + i));
    }
  }
}

/// Copies `count` values, and may write up to a vector more. Reads nothing at or past `end`.
template <int Lanes, typename From, typename To>
PYNEEDLE_INLINE void copy_line(From from, std::type_identity_t<From> end, int64_t count, To* to) {
  if (from + (count + Lanes) <= end || count % Lanes == 0)
    return copy_vectors<Lanes>(from, count, to);
  const int64_t whole = count / Lanes * Lanes;
  if constexpr (!std::is_pointer_v<From>) copy_vectors<Lanes>(from, whole, to);
#pragma nounroll
  for (int64_t i = std::is_pointer_v<From> ? 0 : whole; i < count; ++i) to[i] = To(from[i]);
}

/// Writes `count` zeros, and maybe up to a vector more.
template <int Lanes, typename T>
PYNEEDLE_INLINE void fill_zeros(T* to, int64_t count) {
#pragma nounroll
  for (int64_t i = 0; i < count; i += Lanes) simd::store(to + i, simd::Vec<Widened<T>, Lanes>(0));
}

/// Stores the transpose of a square as 8 rows of a panel, which has `room` columns left.
template <typename Word>
PYNEEDLE_INLINE void store_square(simd::Vec<Word, 8> (&square)[8], Word* to, int64_t width,
                                  int64_t room) {
  simd::transpose<Word>(square);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    // Only float64's 4-lane vectors leave a panel that ends halfway through a square.
    if (sizeof(Word) == 8 && room < 8) {
      simd::store(to + (i * width), simd::Vec<Word, 4>(square[i].lo));
    } else {
      simd::store(to + (i * width), square[i]);
    }
  }
}

/// A strided matrix in device memory.
template <typename T>
struct Matrix {
  using Value = Sum<T>;

  Source<T> data;
  int64_t row_stride;
  int64_t column_stride;

  [[nodiscard]] PYNEEDLE_INLINE Source<T> at(int64_t row, int64_t column) const {
    return data + ((row * row_stride) + (column * column_stride));
  }

  [[nodiscard]] PYNEEDLE_INLINE bool has_contiguous_rows() const { return column_stride == 1; }

  /// Brings `block` to L2, if the rows are contiguous.
  PYNEEDLE_INLINE void prefetch(const Block& block) const {
    if (column_stride != 1) return;
    const std::byte* row = address_of(at(block.row, block.column));
    const int64_t bytes = address_of(data + block.columns) - address_of(data);
    const int64_t step = address_of(data + row_stride) - address_of(data);
#pragma nounroll
    for (int64_t i = 0; i < block.rows; ++i, row += step) prefetch_run(row, bytes);
  }

  /// Copies `block` row by row, `pitch` apart. It may write a vector past each row.
  template <int Lanes, typename To>
  PYNEEDLE_INLINE void copy(const Block& block, To* to, int64_t pitch) const {
    const Source<T> end = at(block.row + block.rows - 1, block.column + block.columns);
#pragma nounroll
    for (int64_t row = 0; row < block.rows; ++row, to += pitch) {
      const Source<T> from = at(block.row + row, block.column);
      if (column_stride == 1) {
        copy_line<Lanes>(from, end, block.columns, to);
      } else {
#pragma nounroll
        for (int64_t i = 0; i < block.columns; ++i) to[i] = To(from[i * column_stride]);
      }
    }
  }

  /// Packs `block` as rows of whole vectors with no gap, padded with zeros.
  template <int Lanes>
  PYNEEDLE_INLINE void pack_panel(const Block& block, Value* to) const {
    const int64_t width = round_up(block.columns, Lanes);
    const Source<T> corner = at(block.row, block.column);
    if (column_stride == 1) {
      return visit(corner, [&](auto from) PYNEEDLE_INLINE_LAMBDA {
        pack_rows<Lanes>(from, block, to, width);
      });
    }
    const int64_t whole_rows = row_stride == 1 ? block.rows / 8 * 8 : 0;
    visit(corner, [&](auto from) PYNEEDLE_INLINE_LAMBDA {
      pack_transposing(from, whole_rows, block.columns, to, width);
    });
#pragma nounroll
    for (int64_t row = whole_rows; row < block.rows; ++row) {
      const Source<T> from = corner + (row * row_stride);
#pragma nounroll
      for (int64_t i = 0; i < width; ++i) {
        to[(row * width) + i] = i < block.columns ? from[i * column_stride] : Value(0);
      }
    }
  }

 private:
  template <int Lanes, typename From>
  PYNEEDLE_INLINE void pack_rows(From from, const Block& block, Value* to, int64_t width) const {
    if (block.columns == 16) {  // a whole panel under AVX2
#pragma nounroll
      for (int64_t row = 0; row < block.rows; ++row, from += row_stride) {
        simd::store(to + (row * 16), simd::load<Value, 16>(from));
      }
      return;
    }
#pragma nounroll
    for (int64_t row = 0; row < block.rows; ++row, from += row_stride) {
#pragma nounroll
      for (int64_t i = 0; i < width; i += Lanes) {
        simd::store(to + (row * width) + i, simd::load<Value, Lanes>(from + i, block.columns - i));
      }
    }
  }

  /// For a matrix whose columns are contiguous, and a multiple of 8 rows.
  template <typename From>
  PYNEEDLE_INLINE void pack_transposing(From corner, int64_t rows, int64_t columns, Value* to,
                                        int64_t width) const {
    using V = simd::Vec<Value, 8>;
#pragma nounroll
    for (int64_t column = 0; column < width; column += 8) {
#pragma nounroll
      for (int64_t row = 0; row < rows; row += 8) {
        const From from = corner + (row + (column * column_stride));
        V square[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          square[i] =
              column + i < columns ? simd::load<Value, 8>(from + (i * column_stride)) : V(0);
        }
        store_square<Value>(square, to + (row * width) + column, width, width - column);
      }
    }
  }
};

template <typename T>
PYNEEDLE_INLINE Matrix<T> transposed(const Matrix<T>& matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride};
}

/// The part of `matrix` that starts at this row and column.
template <typename T>
PYNEEDLE_INLINE Matrix<T> from(const Matrix<T>& matrix, int64_t row, int64_t column) {
  return {matrix.at(row, column), matrix.row_stride, matrix.column_stride};
}

}  // namespace pyneedle::gemm
