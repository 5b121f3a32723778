#pragma once

// The register tiles that every packed product on a CPU is multiplied in.

#include "kernels/common/prefetch.hpp"
#include "kernels/gemm/cpu_tiling.hpp"
#include "kernels/gemm/dot_pairs.hpp"

namespace pyneedle::gemm {

/// Two bfloat16 that are neighbours along the depth. The first is the low half.
using Pair = std::uint32_t;

/// Multiplies floats or doubles. Operands are packed as Words, of kTerms steps of the depth each.
template <typename T, int Lanes>
struct PlainTile {
  using Word = T;
  using Sum = T;
  using Sums = simd::Vec<T, Lanes>;
  static constexpr int kLanes = Lanes;
  static constexpr int kTerms = 1;

  static PYNEEDLE_INLINE void multiply_add(Sums& sums, T a, Sums b) { sums += a * b; }
};

/// Multiplies bfloat16 two at a time, with the processor's instruction or its portable twin.
template <bool Native>
struct PairTile {
  using Word = Pair;
  using Sum = float;
  using Sums = PairSums;
  static constexpr int kLanes = 16;
  static constexpr int kTerms = 2;

  static PYNEEDLE_INLINE void multiply_add(Sums& sums, Pair a, Pairs b) {
    sums = dot_pairs<Native>(sums, Pairs(a), b);
  }
};

inline bool uses_pairs(Device& device, DType factors) {
  return factors == DType::bfloat16 && pair_path(device) != PairPath::none;
}

/// Calls `body.template operator()<Tile>()` with the device's tile for float32 factors.
template <typename Body>
void dispatch_plain_tile(const DeviceInfo& device, const Body& body) {
  if (lanes_for(device, DType::float32) == 16) {
    body.template operator()<PlainTile<float, 16>>();
  } else {
    body.template operator()<PlainTile<float, 8>>();
  }
}

/// The same for factors of float32 or a 16-bit float.
template <typename Body>
void dispatch_tile(Device& device, DType factors, const Body& body) {
  if (!uses_pairs(device, factors)) {
    dispatch_plain_tile(device.info(), body);
  } else if (pair_path(device) == PairPath::native) {
    body.template operator()<PairTile<true>>();
  } else {
    body.template operator()<PairTile<false>>();
  }
}

/// Up to kTileRows rows of A, times one panel of B. Steps and the depth count Words.
template <typename Word>
struct TileOperands {
  const Word* a;
  int64_t row_step;
  int64_t depth_step;
  int64_t rows;
  const Word* panel;
  int64_t depth;
};

/// A Word that may have been stored as two halves, at any even address.
template <typename Word>
struct __attribute__((packed, may_alias)) LooseWord {
  Word value;
};

/// Whether the panel is too large for L1, so that the innermost loop must prefetch it.
enum class PanelIn : std::uint8_t { l1, l2 };

/// The innermost loop.
template <typename Tile, PanelIn Place = PanelIn::l1, int Vectors>
PYNEEDLE_INLINE void accumulate_tile(const TileOperands<typename Tile::Word>& operands,
                                     typename Tile::Sums (&sums)[kTileRows][Vectors]) {
  using Word = typename Tile::Word;
  constexpr int kLanes = Tile::kLanes;
  constexpr int64_t kRowBytes = sizeof(Word) * Vectors * kLanes;
  // Several times L2's latency, at the rate of two multiply-adds a cycle.
  constexpr int64_t kAheadBytes = 1024;
  const LooseWord<Word>* a[kTileRows];
#pragma unroll
  for (int r = 0; r < kTileRows; ++r) {
    a[r] = reinterpret_cast<const LooseWord<Word>*>(operands.a) +
           (smaller(r, operands.rows - 1) * operands.row_step);
  }
  const Word* b = operands.panel;
  const Word* const b_end = b + (operands.depth * Vectors * kLanes);
#pragma nounroll
  for (int64_t k = 0; b != b_end; k += operands.depth_step, b += Vectors * kLanes) {
    simd::Vec<Word, kLanes> line[Vectors];
#pragma unroll
    for (int v = 0; v < Vectors; ++v) line[v] = simd::load<Word, kLanes>(b + (v * kLanes));
    if constexpr (Place == PanelIn::l2 && kLanes == 16) {
#pragma unroll
      for (int64_t i = 0; i < kRowBytes; i += kCacheLineBytes) {
        prefetch<Cache::l1>(b, kAheadBytes + i);
      }
    }
#pragma unroll
    for (int r = 0; r < kTileRows; ++r) {
      const Word value = a[r][k].value;
#pragma unroll
      for (int v = 0; v < Vectors; ++v) Tile::multiply_add(sums[r][v], value, line[v]);
    }
  }
}

/// Leaves the product in `tile`, in rows `pitch` apart.
template <typename Tile, int Vectors, PanelIn Place = PanelIn::l1>
PYNEEDLE_INLINE void multiply_tile(const TileOperands<typename Tile::Word>& operands,
                                   typename Tile::Sum* tile, int pitch) {
  typename Tile::Sums sums[kTileRows][Vectors] = {};
  accumulate_tile<Tile, Place>(operands, sums);
#pragma unroll
  for (int r = 0; r < kTileRows; ++r) {
#pragma unroll
    for (int v = 0; v < Vectors; ++v) {
      simd::store(tile + (r * pitch) + (v * Tile::kLanes), sums[r][v]);
    }
  }
}

/// The same on the plain tile.
template <int Lanes, int Vectors, typename T>
PYNEEDLE_INLINE void multiply_tile(const TileOperands<T>& operands, T* tile, int pitch) {
  multiply_tile<PlainTile<T, Lanes>, Vectors>(operands, tile, pitch);
}

/// Calls `body.template operator()<Vectors>()` with the least Vectors that cover `columns`.
template <typename Tile, int Vectors = panel_vectors(Tile::kLanes), typename Body>
PYNEEDLE_INLINE void with_vectors_for(int64_t columns, const Body& body) {
  if constexpr (Vectors > 1) {
    if (columns <= int64_t{Vectors - 1} * Tile::kLanes) {
      return with_vectors_for<Tile, Vectors - 1>(columns, body);
    }
  }
  body.template operator()<Vectors>();
}

}  // namespace pyneedle::gemm
