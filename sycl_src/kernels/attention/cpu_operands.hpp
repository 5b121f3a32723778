#pragma once

// How the CPU schedule reads its operands. Whether they are float32 or 16-bit is known only at run
// time, and matters only as a few rows are widened or packed. So one kernel serves all three
// dtypes.

#include "kernels/attention/record.hpp"
#include "kernels/common/strided.hpp"
#include "kernels/gemm/cpu_panel.hpp"

namespace pyneedle::attn {

using gemm::Matrix;
using gemm::Target;

inline constexpr int64_t kKeyBlock = 48;

/// How the operands are stored, if they are computed in T.
template <typename T>
using StorageFor = std::conditional_t<std::is_same_v<T, float>, MixedStorage, PlainStorage<T>>;

/// A strided matrix, as it is stored.
template <typename T>
struct Rows {
  typename StorageFor<T>::Out data;
  int64_t row_stride;
  int64_t column_stride;

  [[nodiscard]] PYNEEDLE_INLINE Rows below(int64_t row) const {
    return {data + (row * row_stride), row_stride, column_stride};
  }

  /// Null if the values have 16 bits.
  [[nodiscard]] PYNEEDLE_INLINE T* in_place() const {
    if constexpr (std::is_same_v<T, float>) {
      return data.dtype == DType::float32 ? reinterpret_cast<float*>(data.data) : nullptr;
    } else {
      return data;
    }
  }
};

/// A matrix for each head.
template <typename T>
struct Heads {
  Rows<T> first;
  Indexer starts;

  [[nodiscard]] PYNEEDLE_INLINE Rows<T> rows(int64_t matrix, int64_t top = 0) const {
    return {first.data + (starts.offset(matrix) + (top * first.row_stride)), first.row_stride,
            first.column_stride};
  }
};

/// Writes the transpose of `panel` to rows that are contiguous.
template <typename T, int Lanes>
PYNEEDLE_INLINE void store_transposed(const gemm::Panel<T, Lanes>& panel, const Rows<T>& to) {
  gemm::visit(to.data, [&](auto* stored) PYNEEDLE_INLINE_LAMBDA {
    panel.store_transposed(stored, to.row_stride);
  });
}

template <int Lanes, Narrow Stored>
[[gnu::noinline]] void widen(const Stored* from, const Rows<float>& source, int64_t rows,
                             int64_t columns, float* to) {
  const int64_t row_stride = source.row_stride;
  const int64_t column_stride = source.column_stride;
  const int64_t whole = column_stride == 1 ? columns / Lanes * Lanes : 0;
#pragma nounroll
  for (int64_t row = 0; row < rows; ++row, from += row_stride, to += columns) {
#pragma nounroll
    for (int64_t i = 0; i < whole; i += Lanes) {
      simd::store(to + i, simd::load<float, Lanes>(from + i));
    }
#pragma nounroll
    for (int64_t i = whole; i < columns; ++i) to[i] = from[i * column_stride];
  }
}

/// What a tile's operands are packed from.
template <typename Tile>
using Factors = Matrix<std::conditional_t<Tile::kTerms == 1, typename Tile::Sum, gemm::Mixed>>;

/// The top left of `source`. For the plain tile, 16-bit values are first widened into `room`.
template <typename Tile, typename T>
PYNEEDLE_INLINE Factors<Tile> factors_of(const Rows<T>& source, int64_t rows, int64_t columns,
                                         T* room) {
  if constexpr (Tile::kTerms > 1) {
    const gemm::FactorsIn values{{source.data.data, DType::bfloat16}, DType::bfloat16};
    return {values, source.row_stride, source.column_stride};
  } else {
    if constexpr (std::is_same_v<T, float>) {
      const auto widened = [&]<typename Stored>() PYNEEDLE_INLINE_LAMBDA -> Matrix<T> {
        widen<Tile::kLanes>(reinterpret_cast<const Stored*>(source.data.data), source, rows,
                            columns, room);
        return {room, columns, 1};
      };
      if (source.data.dtype == DType::bfloat16) return widened.template operator()<BFloat16>();
      if (source.data.dtype == DType::float16) return widened.template operator()<Float16>();
    }
    return {source.in_place(), source.row_stride, source.column_stride};
  }
}

/// The keys that a task takes: a block from `first`, and one from every `step` keys after that.
struct KeyWalk {
  int64_t first = 0;
  int64_t step = kKeyBlock;

  [[nodiscard]] PYNEEDLE_INLINE int64_t key(int64_t block) const { return first + (block * step); }
  [[nodiscard]] PYNEEDLE_INLINE int64_t blocks_before(int64_t end) const {
    return end > first ? ceil_div(end - first, step) : 0;
  }
};

/// The blocks of a walk as left-hand operands. Every panel of queries multiplies the same ones, so
/// the first are kept from one panel to the next.
template <typename Tile, bool IsBackward>
class KeyBlocks {
  using T = typename Tile::Sum;
  using Word = typename Tile::Word;

 public:
  struct Block {
    Matrix<Word> keys;
    /// Only in backward.
    Matrix<Word> values;
    /// The transpose of the values, or in backward of the keys.
    Matrix<Word> transposed;
  };

  PYNEEDLE_INLINE KeyBlocks(const AttentionShape& shape, const BlockRoom& room, T* data)
      : shape_(shape), room_(room), data_(data) {}

  PYNEEDLE_INLINE void start(const Rows<T>& keys, const Rows<T>& values, const KeyWalk& walk) {
    keys_ = keys;
    values_ = values;
    walk_ = walk;
    ready_ = 0;
  }

  [[nodiscard]] PYNEEDLE_INLINE Block operator[](int64_t block) {
    if (block < room_.held && (ready_ >> block & 1U) != 0) return held_[block];
    const int64_t slot = smaller(block, room_.held);
    const Block made = make(walk_.key(block), data_ + (slot * room_.block_size));
    if (block < room_.held) {
      held_[block] = made;
      ready_ |= 1U << block;
    }
    return made;
  }

 private:
  PYNEEDLE_INLINE Block make(int64_t key, T* room) const {
    const int64_t rows = smaller(kKeyBlock, shape_.keys - key);
    T* const second = room + room_.keys_size;
    const auto keys = factors_of<Tile>(keys_.below(key), rows, shape_.key_size, room);
    const auto values = factors_of<Tile>(values_.below(key), rows, shape_.value_size, second);
    const auto left = [](const Factors<Tile>& matrix, int64_t side, int64_t depth, T* to) {
      return gemm::pack_left<Tile>(matrix, side, depth, reinterpret_cast<Word*>(to));
    };
    return {
        left(keys, rows, shape_.key_size, room),
        IsBackward ? left(values, rows, shape_.value_size, second) : Matrix<Word>{},
        left(transposed(IsBackward ? keys : values),
             IsBackward ? shape_.key_size : shape_.value_size, rows, second + room_.values_size)};
  }

  AttentionShape shape_;
  BlockRoom room_;
  T* data_;
  Rows<T> keys_{};
  Rows<T> values_{};
  KeyWalk walk_;
  /// A bit for each block that is held.
  std::uint32_t ready_ = 0;
  Block held_[BlockRoom::kMostHeld];
};

}  // namespace pyneedle::attn
