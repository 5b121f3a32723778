#pragma once

// Packs blocks of a product's operands into a task's workspace, as the Words of its tile. An
// operand is a Matrix, or anything else with a Matrix's `copy` (A) or `pack_panel` (B).

#include "kernels/gemm/cpu_pairs.hpp"

namespace pyneedle::gemm {

template <typename Operand>
inline constexpr bool kIsMatrix = false;
template <typename T>
inline constexpr bool kIsMatrix<Matrix<T>> = true;

/// Steps of the depth that are staged at a time, for an operand that is no Matrix.
inline constexpr int64_t kStagedDepth = 32;

/// Packs one panel of B, or a band of one that starts at a whole Word.
template <typename Tile, typename Operand>
PYNEEDLE_INLINE void pack_panel(const Operand& b, const Block& block, typename Tile::Word* to) {
  if constexpr (Tile::kTerms == 1) {
    b.template pack_panel<Tile::kLanes>(block, to);
  } else if constexpr (kIsMatrix<Operand>) {
    pack_pairs(b, block, to);
  } else {
    alignas(64) float staged[kStagedDepth * panel_vectors(16) * 16];
    const int64_t width = round_up(block.columns, 16);
#pragma nounroll
    for (int64_t k = 0; k < block.rows; k += kStagedDepth) {
      const int64_t depth = smaller(kStagedDepth, block.rows - k);
      b.template pack_panel<16>({block.row + k, depth, block.column, block.columns}, staged);
      pack_pairs(Matrix<float>{staged, width, 1}, {0, depth, 0, width}, to + (k / 2 * width));
    }
  }
}

/// Packs `block` of B as panels, one after another.
template <typename Tile, typename Operand>
PYNEEDLE_INLINE void pack_panels(const Operand& b, const Block& block, typename Tile::Word* to) {
  constexpr int kPanel = panel_vectors(Tile::kLanes) * Tile::kLanes;
  const int64_t words = ceil_div(block.rows, Tile::kTerms);
  // B is read in the order of its memory: a few rows of every panel, or whole columns.
  const bool by_rows = b.has_contiguous_rows();
  const int64_t band = by_rows ? 8 : block.rows;
#pragma nounroll
  for (int64_t top = 0; top < block.rows; top += band) {
#pragma nounroll
    for (int64_t j = 0; j < block.columns; j += kPanel) {
      const Block part{block.row + top, smaller(band, block.rows - top), block.column + j,
                       smaller(kPanel, block.columns - j)};
      if constexpr (kIsMatrix<Operand>) {
        if (by_rows) b.prefetch({part.row + band, band, part.column, part.columns});
      }
      pack_panel<Tile>(
          b, part, to + (j * words) + (top / Tile::kTerms * round_up(part.columns, Tile::kLanes)));
    }
  }
}

/// A block of A in the workspace. Its rows are in groups, each of which serves one or two tiles.
///
/// If A lies in memory row by row, so does the block. If it lies as its transpose, a group holds
/// one step of the depth after another, so that a tile reads consecutive addresses.
template <typename Tile>
struct PackedRows {
  using Word = typename Tile::Word;
  static constexpr int kGroup = group_rows(Tile::kLanes);
  /// The least vector that holds a step of a group.
  static constexpr int kLanes = kGroup > 8 ? 16 : 8;

  Word* data;
  /// Words from one row to the next, or if it is transposed, from one group to the next.
  int64_t pitch;
  bool is_transposed;

  /// The tile that starts at `row`, with `rows` rows.
  [[nodiscard]] PYNEEDLE_INLINE TileOperands<Word> operands(int64_t row, int64_t rows,
                                                            const Word* panel,
                                                            int64_t words) const {
    if (!is_transposed) return {data + (row * pitch), pitch, 1, rows, panel, words};
    return {data + (row / kGroup * pitch) + (row % kGroup), 1, kGroup, rows, panel, words};
  }

  /// `block` is of `a` as it lies in memory.
  template <typename Operand>
  PYNEEDLE_INLINE void pack(const Operand& a, const Block& block) const {
    if (is_transposed) return pack_transposed(a, block);
    if constexpr (Tile::kTerms == 1) {
      a.template copy<Tile::kLanes>(block, data, pitch);
    } else {
      copy_pairs(a, block, data, pitch);
    }
  }

 private:
  template <typename Operand>
  PYNEEDLE_INLINE void pack_transposed(const Operand& a, const Block& block) const {
    int64_t k = 0;
    if constexpr (kIsMatrix<Operand>) {
      // A group's vector reaches past the block, so the last steps of the depth are staged.
      const int64_t spare = a.row_stride >= 2 * kLanes ? Tile::kTerms : block.rows;
      k = larger(block.rows - spare, 0) / Tile::kTerms * Tile::kTerms;
      const auto read = [&](auto from) PYNEEDLE_INLINE_LAMBDA {
        deal(from, a.row_stride, {0, k, 0, block.columns});
      };
      if constexpr (Tile::kTerms == 1) {
        visit(a.at(block.row, block.column), read);
      } else {
        visit_bfloat16(a.at(block.row, block.column), read);
      }
    }
    using Staged = std::conditional_t<Tile::kTerms == 1, Word, BFloat16>;
    constexpr int64_t kPitch = kMaxTransposedRows + 16;
    alignas(64) Staged staged[kStagedDepth * kPitch];
#pragma nounroll
    for (; k < block.rows; k += kStagedDepth) {
      const int64_t depth = smaller(kStagedDepth, block.rows - k);
      a.template copy<Tile::kLanes>({block.row + k, depth, block.column, block.columns}, staged,
                                    kPitch);
      if (depth % Tile::kTerms != 0) fill_zeros<kLanes>(staged + (depth * kPitch), block.columns);
      deal(static_cast<const Staged*>(staged), kPitch, {k, depth, 0, block.columns});
    }
  }

  /// Deals lines that are `stride` apart out to the groups. Each store spills into the next step.
  template <typename From>
  PYNEEDLE_INLINE void deal(From from, int64_t stride, const Block& block) const {
    using Sum = typename Tile::Sum;
    Word* step = data + (block.row / Tile::kTerms * kGroup);
#pragma nounroll
    for (int64_t k = 0; k < block.rows; k += Tile::kTerms, step += kGroup) {
      const From line = from + (k * stride);
      Word* to = step;
#pragma nounroll
      for (int64_t i = 0; i < block.columns; i += kGroup, to += pitch) {
        const auto first = simd::load<Sum, kLanes>(line + i);
        if constexpr (Tile::kTerms == 1) {
          simd::store(to, first);
        } else {
          simd::store(to, pair_up<kLanes>(first, simd::load<Sum, kLanes>(line + (stride + i))));
        }
      }
    }
  }
};

}  // namespace pyneedle::gemm
