#pragma once

// Small products inside a fused kernel, on GEMM's register tile and packing. A panel is the
// right-hand operand, packed: rows of one or two vectors with no gap between them.

#include "kernels/common/dispatch.hpp"
#include "kernels/gemm/cpu_packing.hpp"
#include "kernels/gemm/output.hpp"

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
  template <typename S = T>
  void pack(const Matrix<S>& source) const {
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
  template <typename Out>
  PYNEEDLE_INLINE void store_transposed(Out to, int64_t to_pitch) const {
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
          simd::store(to + (((column + i) * to_pitch) + row), square[i], rows - row);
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

/// A right-hand operand in the Words of a tile. Its `rows` count steps of the depth.
template <typename Tile>
struct PackedPanel {
  typename Tile::Word* data;
  int64_t rows;
  int64_t columns;

  [[nodiscard]] PYNEEDLE_INLINE int64_t pitch() const { return round_up(columns, Tile::kLanes); }

  /// Fills it from the top left of `source`.
  template <typename S>
  void pack(const Matrix<S>& source) const {
    pack_panel<Tile>(source, {0, rows, 0, columns}, data);
  }
};

/// The room that `pack_left` needs.
constexpr int64_t left_words(int64_t rows, int64_t depth) {
  return round_up(rows, 16) * round_up(depth, 16);
}

/// The top left of `a` as a left-hand operand, whose columns count Words. It is copied to `to`
/// unless the tile can read it in place.
template <typename Tile, typename S>
PYNEEDLE_INLINE Matrix<typename Tile::Word> pack_left(const Matrix<S>& a, int64_t rows,
                                                      int64_t depth, typename Tile::Word* to) {
  if constexpr (std::is_same_v<S, typename Tile::Word>) {
    return a;
  } else {
    if (!a.has_contiguous_rows()) {
      pack_panel<Tile>(transposed(a), {0, depth, 0, rows}, to);
      return {to, 1, round_up(rows, Tile::kLanes)};
    }
    const int64_t pitch = round_up(depth, 16) / Tile::kTerms;
    if constexpr (Tile::kTerms == 1) {
      a.template copy<Tile::kLanes>({0, rows, 0, depth}, to, pitch);
    } else {
      if constexpr (std::is_same_v<S, Mixed>) {
        if (a.data.values.dtype == DType::bfloat16 && depth % 2 == 0 && a.row_stride % 2 == 0) {
          return {a.data.template as<Pair>(), a.row_stride / 2, 1};
        }
      }
      copy_pairs(a, {0, rows, 0, depth}, to, pitch);
    }
    return {to, pitch, 1};
  }
}

/// A tile of whole vectors and at most `Rows` rows. Depths are short here, so the sums go
/// straight from registers to the target, and the compiler drops those of the other rows.
template <int Rows, typename Tile, typename T>
PYNEEDLE_INLINE void multiply_full_width(const TileOperands<typename Tile::Word>& operands, T* to,
                                         const Target<T>& target) {
  constexpr int kLanes = Tile::kLanes;
  constexpr int kPitch = 2 * kLanes;
  alignas(64) T sums[kTileRows * kPitch];
  multiply_tile<Tile, 2>(operands, sums, kPitch);
#pragma unroll
  for (int row = 0; row < Rows; ++row, to += target.pitch) {
    if (row >= operands.rows) break;
#pragma unroll
    for (int i = 0; i < kPitch; i += kLanes) {
      const auto sum = simd::load<T, kLanes>(sums + (row * kPitch) + i);
      simd::store(to + i, target.adds ? sum + simd::load<T, kLanes>(to + i) : sum);
    }
  }
}

template <typename Tile, typename T>
PYNEEDLE_INLINE void multiply_narrow(const TileOperands<typename Tile::Word>& operands, T* to,
                                     const Target<T>& target) {
  constexpr int kPitch = 2 * Tile::kLanes;
  alignas(64) T sums[kTileRows * kPitch];
  if (target.columns > Tile::kLanes) {
    multiply_tile<Tile, 2>(operands, sums, kPitch);
  } else {
    multiply_tile<Tile, 1>(operands, sums, kPitch);
  }
  const Output<T> output{to, nullptr, target.adds ? to : nullptr, false};
#pragma nounroll
  for (int64_t row = 0; row < operands.rows; ++row) {
    output.template store_row<Tile::kLanes>(sums + (row * kPitch), row * target.pitch, 0,
                                            target.columns);
  }
}

/// target = a @ panel. `a` is read in place, whatever its strides.
template <typename Tile>
PYNEEDLE_INLINE void multiply(const Matrix<typename Tile::Word>& a, const PackedPanel<Tile>& panel,
                              const Target<typename Tile::Sum>& target) {
  const int64_t words = ceil_div(panel.rows, Tile::kTerms);
#pragma nounroll
  for (int64_t top = 0; top < target.rows; top += kTileRows) {
    const int64_t rows = smaller(kTileRows, target.rows - top);
    const TileOperands<typename Tile::Word> operands{a.at(top, 0), a.row_stride, a.column_stride,
                                                     rows,         panel.data,   words};
    auto* const to = target.data + (top * target.pitch);
    if (target.columns < 2 * Tile::kLanes) {
      multiply_narrow<Tile>(operands, to, target);
    } else if (rows <= 2) {  // what is left of 8, 32 or 128 rows
      multiply_full_width<2, Tile>(operands, to, target);
    } else {
      multiply_full_width<kTileRows, Tile>(operands, to, target);
    }
  }
}

/// The same for a panel of any depth, in runs that are too short to drift.
template <typename Tile>
PYNEEDLE_INLINE void multiply_deep(const Matrix<typename Tile::Word>& a,
                                   const PackedPanel<Tile>& panel,
                                   Target<typename Tile::Sum> target) {
  constexpr int64_t kRun = 512;
#pragma nounroll
  for (int64_t k = 0; k < panel.rows; k += kRun, target.adds = true) {
    const int64_t word = k / Tile::kTerms;
    const PackedPanel<Tile> run{panel.data + (word * panel.pitch()), smaller(kRun, panel.rows - k),
                                panel.columns};
    multiply(from(a, 0, word), run, target);
  }
}

/// `multiply` into a panel, its padding included.
template <typename Word, typename Right, typename T, int Lanes>
PYNEEDLE_INLINE void multiply(const Matrix<Word>& a, const Right& panel,
                              const Panel<T, Lanes>& result, bool adds) {
  multiply(a, panel, Target<T>{result.data, result.pitch(), result.rows, result.pitch(), adds});
}

/// The most columns that a panel of such factors has on this device.
inline int64_t panel_columns(Device& device, DType factors) {
  return uses_pairs(device, factors) || lanes_for(device.info(), computed_in(factors)) == 16 ? 32
                                                                                             : 16;
}

/// `dispatch_tile` for factors of any float dtype.
template <typename Body>
void dispatch_panel_tile(Device& device, DType factors, const Body& body) {
  if (factors == DType::float64) {
    body.template operator()<PlainTile<double, 8>>();
  } else {
    dispatch_tile(device, factors, body);
  }
}

}  // namespace pyneedle::gemm
