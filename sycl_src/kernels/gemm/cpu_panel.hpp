#pragma once

// Small products inside a fused kernel, on GEMM's register tile and packing. A panel is the
// right-hand operand, packed: rows of one or two vectors with no gap between them.

#include "kernels/common/dispatch.hpp"
#include "kernels/gemm/cpu.hpp"

namespace pyneedle::gemm {

template <typename T, int Lanes>
struct Panel {
  using V = simd::Vec<T, Lanes>;
  static constexpr int64_t kColumns = int64_t{2} * Lanes;

  T* data;
  int64_t rows;
  int64_t columns;

  [[nodiscard]] PYNEEDLE_INLINE int64_t pitch() const { return round_up(columns, Lanes); }
  [[nodiscard]] PYNEEDLE_INLINE T* at(int64_t row, int64_t column) const {
    return data + (row * pitch()) + column;
  }
  [[nodiscard]] PYNEEDLE_INLINE V load(int64_t row, int64_t column) const {
    return simd::load<T, Lanes>(at(row, column));
  }
  [[nodiscard]] PYNEEDLE_INLINE Matrix<T> matrix() const { return {data, pitch(), 1}; }

  /// Fills it from the top left of `source`.
  void pack(const Matrix<T>& source) const {
    source.template pack_panel<Lanes>({0, rows, 0, columns}, data);
  }

  /// Multiplies the vector of columns at `column` by `factor`, in every row.
  PYNEEDLE_INLINE void scale(int64_t column, V factor) const {
#pragma nounroll
    for (int64_t row = 0; row < rows; ++row) {
      simd::store(at(row, column), load(row, column) * factor);
    }
  }

  /// Writes its transpose to rows that are `to_pitch` apart.
  PYNEEDLE_INLINE void store_transposed(T* to, int64_t to_pitch) const {
#pragma nounroll
    for (int64_t column = 0; column < columns; column += 8) {
#pragma nounroll
      for (int64_t row = 0; row < rows; row += 8) {
        simd::Vec<T, 8> square[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          square[i] = simd::load<T, 8>(at(smaller(row + i, rows - 1), column));
        }
        simd::transpose<T>(square);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          if (column + i >= columns) continue;
          simd::store(to + ((column + i) * to_pitch) + row, square[i], rows - row);
        }
      }
    }
  }
};

/// Where a product goes: a matrix with contiguous rows.
template <typename T>
struct Target {
  T* data;
  int64_t pitch;
  int64_t rows;
  int64_t columns;
  /// Whether the product is added to what is there.
  bool adds;
};

/// A tile of whole vectors and at most `Rows` rows. Depths are short here, so the sums go
/// straight from registers to the target, and the compiler drops those of the other rows.
template <int Rows, int Lanes, typename T>
PYNEEDLE_INLINE void multiply_full_width(const TileOperands<T>& operands, T* to,
                                         const Target<T>& target) {
  constexpr int kPitch = Panel<T, Lanes>::kColumns;
  alignas(64) T sums[kTileRows * kPitch];
  multiply_tile<Lanes, 2>(operands, sums, kPitch);
#pragma unroll
  for (int row = 0; row < Rows; ++row, to += target.pitch) {
    if (row >= operands.rows) break;
#pragma unroll
    for (int i = 0; i < kPitch; i += Lanes) {
      const auto sum = simd::load<T, Lanes>(sums + (row * kPitch) + i);
      simd::store(to + i, target.adds ? sum + simd::load<T, Lanes>(to + i) : sum);
    }
  }
}

template <int Lanes, typename T>
PYNEEDLE_INLINE void multiply_narrow(const TileOperands<T>& operands, T* to,
                                     const Target<T>& target) {
  constexpr int kPitch = Panel<T, Lanes>::kColumns;
  alignas(64) T sums[kTileRows * kPitch];
  if (target.columns > Lanes) {
    multiply_tile<Lanes, 2>(operands, sums, kPitch);
  } else {
    multiply_tile<Lanes, 1>(operands, sums, kPitch);
  }
  const Output<T> output{to, nullptr, target.adds ? to : nullptr, false};
#pragma nounroll
  for (int64_t row = 0; row < operands.rows; ++row) {
    output.template store_row<Lanes>(sums + (row * kPitch), row * target.pitch, 0, target.columns);
  }
}

/// target = a @ panel. `a` is read in place, whatever its strides.
template <typename T, int Lanes>
PYNEEDLE_INLINE void multiply(const Matrix<T>& a, const Panel<T, Lanes>& panel,
                              const Target<T>& target) {
#pragma nounroll
  for (int64_t top = 0; top < target.rows; top += kTileRows) {
    const int64_t rows = smaller(kTileRows, target.rows - top);
    const TileOperands<T> operands{a.at(top, 0), a.row_stride, a.column_stride,
                                   rows,         panel.data,   panel.rows};
    T* const to = target.data + (top * target.pitch);
    if (target.columns < Panel<T, Lanes>::kColumns) {
      multiply_narrow<Lanes>(operands, to, target);
    } else if (rows <= 2) {  // what is left of 8, 32 or 128 rows
      multiply_full_width<2, Lanes>(operands, to, target);
    } else {
      multiply_full_width<kTileRows, Lanes>(operands, to, target);
    }
  }
}

/// The same for a panel of any depth, in runs that are too short to drift.
template <typename T, int Lanes>
PYNEEDLE_INLINE void multiply_deep(const Matrix<T>& a, const Panel<T, Lanes>& panel,
                                   Target<T> target) {
  constexpr int64_t kRun = 512;
#pragma nounroll
  for (int64_t k = 0; k < panel.rows; k += kRun, target.adds = true) {
    const Panel<T, Lanes> run{panel.at(k, 0), smaller(kRun, panel.rows - k), panel.columns};
    multiply(from(a, 0, k), run, target);
  }
}

/// `multiply` into a panel, its padding included.
template <typename T, int Lanes>
PYNEEDLE_INLINE void multiply(const Matrix<T>& a, const Panel<T, Lanes>& panel,
                              const Panel<T, Lanes>& result, bool adds) {
  multiply(a, panel, Target<T>{result.data, result.pitch(), result.rows, result.pitch(), adds});
}

/// The most columns that a panel has on this device.
inline int64_t panel_columns(const DeviceInfo& device, DType dtype) {
  return lanes_for(device, dtype) == 16 ? 32 : 16;
}

/// Calls `body.template operator()<T, Lanes>()` for the dtype of operand 0.
template <typename Body>
void dispatch_panels(const Submission& submission, const Body& body) {
  const DType dtype = submission.array(0).dtype();
  if (dtype == DType::float64) {
    body.template operator()<double, 8>();
  } else if (panel_columns(submission.info(), dtype) == Panel<float, 16>::kColumns) {
    body.template operator()<float, 16>();
  } else {
    body.template operator()<float, 8>();
  }
}

}  // namespace pyneedle::gemm
