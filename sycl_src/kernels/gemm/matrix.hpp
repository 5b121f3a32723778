#pragma once

#include "kernels/common/simd.hpp"

namespace pyneedle::gemm {

/// A rectangle of a matrix.
struct Block {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

/// Copies `count` values, and may write up to a vector more. Reads nothing at or past `end`.
template <int Lanes, typename T>
PYNEEDLE_INLINE void copy_line(const T* from, const T* end, int64_t count, T* to) {
  if (from + count + Lanes <= end || count % Lanes == 0) {
#pragma nounroll
    for (int64_t i = 0; i < count; i += Lanes) simd::store(to + i, simd::load<T, Lanes>(from + i));
  } else {
#pragma nounroll
    for (int64_t i = 0; i < count; ++i) to[i] = from[i];
  }
}

/// Writes `count` zeros, and maybe up to a vector more.
template <int Lanes, typename T>
PYNEEDLE_INLINE void fill_zeros(T* to, int64_t count) {
#pragma nounroll
  for (int64_t i = 0; i < count; i += Lanes) simd::store(to + i, simd::Vec<T, Lanes>(0));
}

/// A strided matrix in device memory.
template <typename T>
struct Matrix {
  const T* data;
  int64_t row_stride;
  int64_t column_stride;

  [[nodiscard]] PYNEEDLE_INLINE const T* at(int64_t row, int64_t column) const {
    return data + (row * row_stride) + (column * column_stride);
  }

  [[nodiscard]] PYNEEDLE_INLINE bool has_contiguous_rows() const { return column_stride == 1; }

  /// Copies `block` row by row, `pitch` apart. It may write a vector past each row.
  template <int Lanes>
  PYNEEDLE_INLINE void copy(const Block& block, T* to, int64_t pitch) const {
    const T* end = at(block.row + block.rows - 1, block.column + block.columns);
#pragma nounroll
    for (int64_t row = 0; row < block.rows; ++row, to += pitch) {
      const T* from = at(block.row + row, block.column);
      if (column_stride == 1) {
        copy_line<Lanes>(from, end, block.columns, to);
      } else {
#pragma nounroll
        for (int64_t i = 0; i < block.columns; ++i) to[i] = from[i * column_stride];
      }
    }
  }

  /// Packs `block` as rows of whole vectors with no gap, padded with zeros.
  template <int Lanes>
  PYNEEDLE_INLINE void pack_panel(const Block& block, T* to) const {
    const int64_t width = round_up(block.columns, Lanes);
    if (column_stride == 1 && block.columns == 16) {  // a whole panel under AVX2
#pragma nounroll
      for (int64_t row = 0; row < block.rows; ++row) {
        simd::store(to + (row * 16), simd::load<T, 16>(at(block.row + row, block.column)));
      }
      return;
    }
    if (column_stride == 1) {
#pragma nounroll
      for (int64_t row = 0; row < block.rows; ++row) {
        const T* from = at(block.row + row, block.column);
#pragma nounroll
        for (int64_t i = 0; i < width; i += Lanes) {
          simd::store(to + (row * width) + i, simd::load<T, Lanes>(from + i, block.columns - i));
        }
      }
      return;
    }
    const int64_t whole_rows = row_stride == 1 ? block.rows / 8 * 8 : 0;
    pack_transposing({block.row, whole_rows, block.column, block.columns}, to, width);
#pragma nounroll
    for (int64_t row = whole_rows; row < block.rows; ++row) {
      const T* from = at(block.row + row, block.column);
#pragma nounroll
      for (int64_t i = 0; i < width; ++i) {
        to[(row * width) + i] = i < block.columns ? from[i * column_stride] : T(0);
      }
    }
  }

 private:
  /// For a matrix whose columns are contiguous, and a block whose rows are a multiple of 8.
  PYNEEDLE_INLINE void pack_transposing(const Block& block, T* to, int64_t width) const {
    using V = simd::Vec<T, 8>;
#pragma nounroll
    for (int64_t column = 0; column < width; column += 8) {
#pragma nounroll
      for (int64_t row = 0; row < block.rows; row += 8) {
        const T* from = at(block.row + row, block.column + column);
        V square[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          square[i] =
              column + i < block.columns ? simd::load<T, 8>(from + (i * column_stride)) : V(0);
        }
        simd::transpose<T>(square);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          T* line = to + ((row + i) * width) + column;
          // Only float64's 4-lane vectors leave a panel that ends halfway through a square.
          if (sizeof(T) == 8 && width - column < 8) {
            simd::store(line, simd::Vec<T, 4>(square[i].lo));
          } else {
            simd::store(line, square[i]);
          }
        }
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
