#pragma once

// Copies between two strided blocks of rows, converting the values on the way.

#include "kernels/elementwise/conversion.hpp"

namespace pyneedle {

template <typename T>
struct Block {
  T* data;
  int64_t row_stride;
  int64_t column_stride;

  [[nodiscard]] PYNEEDLE_INLINE T* at(int64_t row, int64_t column) const {
    return data + (row * row_stride) + (column * column_stride);
  }

  [[nodiscard]] PYNEEDLE_INLINE Block transposed() const {
    return {data, column_stride, row_stride};
  }
};

/// Blocks are moved in vectors of this many values, so that fairly short rows still fill them.
inline constexpr int kBlockLanes = 8;

/// Calls `body(start)` for pieces of `Lanes` that cover [0, count), which is at least as long. The
/// last overlaps the one before it, so there is no scalar remainder.
template <int Lanes = kBlockLanes, typename Body>
PYNEEDLE_INLINE void for_each_piece(int64_t count, const Body& body) {
#pragma nounroll
  for (int64_t start = 0; start < count; start += Lanes) body(smaller(start, count - Lanes));
}

/// Fills the rows of `to` with the vectors that `read(row, column)` gives.
template <int Lanes = kBlockLanes, typename To, typename Read>
PYNEEDLE_INLINE void write_rows(Block<To> to, int64_t rows, int64_t columns, const Read& read) {
#pragma nounroll
  for (int64_t row = 0; row < rows; ++row) {
    for_each_piece<Lanes>(columns, [&](int64_t column) PYNEEDLE_INLINE_LAMBDA {
      simd::store(to.data + (row * to.row_stride) + column,
                  converted<Widened<To>>(read(row, column)));
    });
  }
}

/// For a `from` whose columns are contiguous, and a `to` whose rows are.
template <typename From, typename T>
PYNEEDLE_INLINE void transpose_block(Block<const From> from, Block<T> to, int64_t rows,
                                     int64_t columns) {
  for_each_piece(columns, [&](int64_t column) PYNEEDLE_INLINE_LAMBDA {
    for_each_piece(rows, [&](int64_t row) PYNEEDLE_INLINE_LAMBDA {
      const From* source = from.data + row + (column * from.column_stride);
      T* target = to.data + (row * to.row_stride) + column;
      simd::Vec<T, kBlockLanes> square[kBlockLanes];
#pragma unroll
      for (int i = 0; i < kBlockLanes; ++i) {
        square[i] = simd::load<T, kBlockLanes>(source + (i * from.column_stride));
      }
      simd::transpose(square);
#pragma unroll
      for (int i = 0; i < kBlockLanes; ++i) simd::store(target + (i * to.row_stride), square[i]);
    });
  });
}

/// Copies in vectors, and returns whether the strides allowed that.
template <typename From, typename To>
PYNEEDLE_INLINE bool copy_vectors(Block<const From> from, Block<To> to, int64_t rows,
                                  int64_t columns) {
  if (columns < kBlockLanes || to.column_stride != 1) return false;
  using Read = Widened<From>;
  const auto line = [&](int64_t row) { return from.data + (row * from.row_stride); };
  const auto load = [](const From* start) { return simd::load<Read, kBlockLanes>(start); };
  const auto fill = [&](const auto& read) PYNEEDLE_INLINE_LAMBDA {
    write_rows(to, rows, columns, read);
    return true;
  };
  if constexpr ((Narrow<From> || Narrow<To>) && std::is_same_v<Read, Widened<To>>) {
    // Twice as many 16-bit floats fill a register, and pack with half the shuffles.
    constexpr int kWide = 2 * kBlockLanes;
    if (from.column_stride == 1 && columns >= kWide) {
      write_rows<kWide>(to, rows, columns, [&](int64_t row, int64_t column) PYNEEDLE_INLINE_LAMBDA {
        return simd::load<float, kWide>(line(row) + column);
      });
      return true;
    }
  }
  if (from.column_stride == 1) {
    return fill([&](int64_t row, int64_t column) { return load(line(row) + column); });
  }
  if (from.column_stride == 0) {
    return fill(
        [&](int64_t row, int64_t) { return simd::Vec<Read, kBlockLanes>(Read(*line(row))); });
  }
  // The rarer strides get vectors only if loading is all the conversion that they need, which keeps
  // the kernel small.
  if constexpr (std::is_same_v<Read, To>) {
    if (from.column_stride == -1) {
      return fill([&](int64_t row, int64_t column) {
        const auto values = load(line(row) - column - (kBlockLanes - 1));
        return __builtin_shufflevector(values, values, 7, 6, 5, 4, 3, 2, 1, 0);
      });
    }
    if (from.column_stride == 2) {
      return fill([&](int64_t row, int64_t column) {
        // The second load starts one early, so that it ends on a value of the row.
        const From* start = line(row) + (2 * column);
        return __builtin_shufflevector(load(start), load(start + 7), 0, 2, 4, 6, 9, 11, 13, 15);
      });
    }
    if (from.row_stride == 1 && rows >= kBlockLanes) {
      transpose_block(from, to, rows, columns);
      return true;
    }
  }
  return false;
}

/// The two must not overlap.
template <typename From, typename To>
PYNEEDLE_INLINE void copy_block(Block<const From> from, Block<To> to, int64_t rows,
                                int64_t columns) {
  if (copy_vectors(from, to, rows, columns)) return;
  if (rows > columns) {  // the inner loop takes the longer side
    from = from.transposed();
    to = to.transposed();
    std::swap(rows, columns);
  }
#pragma nounroll
  for (int64_t row = 0; row < rows; ++row) {
    const From* source = from.at(row, 0);
    To* target = to.at(row, 0);
#pragma unroll 4
    for (int64_t column = 0; column < columns; ++column) {
      target[column * to.column_stride] =
          static_cast<To>(static_cast<Via<To>>(source[column * from.column_stride]));
    }
  }
}

}  // namespace pyneedle
