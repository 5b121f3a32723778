#pragma once

// The CPU schedule's ways to read a mask. Each takes the mask from the corner of a block.

#include "kernels/attention/mask.hpp"
#include "kernels/gemm/cpu_panel.hpp"

namespace pyneedle::attn {

/// The keys that are read at once, which is the side of `simd::transpose`'s square.
inline constexpr int kLineKeys = 8;

template <typename T>
using Line = simd::Vec<T, kLineKeys>;

/// `Mask::bias` for a mask of any dtype.
template <typename T>
PYNEEDLE_INLINE T stored_bias(const Mask<T>& mask, int64_t query, int64_t key) {
  if (!std::is_same_v<T, float> || !mask.is_16_bit()) return mask.bias(query, key);
  return MixedIn{mask.data, mask.dtype}[(query * mask.query_stride) + (key * mask.key_stride)];
}

/// The biases of one query for the keys from `key`. Those past the first `count` are hidden.
template <typename T>
PYNEEDLE_INLINE Line<T> bias_line(const Mask<T>& mask, int64_t query, int64_t key, int64_t count) {
  if (mask.key_stride == 1 && count >= kLineKeys) {
    const int64_t offset = (query * mask.query_stride) + key;
    if (mask.is_additive()) {
      if constexpr (std::is_same_v<T, float>) {
        return simd::load<T, kLineKeys>(MixedIn{mask.data, mask.dtype} + offset);
      } else {
        return simd::load<T, kLineKeys>(reinterpret_cast<const T*>(mask.data) + offset);
      }
    }
    const auto flags = simd::load<std::uint8_t, kLineKeys>(
        reinterpret_cast<const std::uint8_t*>(mask.data) + offset);
    const auto is_hidden = simd::convert<T>(simd::convert<std::int32_t>(flags)) == Line<T>(0);
    return is_hidden ? Line<T>(kHidden<T>) : Line<T>(0);
  }
  Line<T> line = kHidden<T>;
#pragma nounroll
  for (int lane = 0; lane < smaller(count, kLineKeys); ++lane) {
    line[lane] = stored_bias(mask, query, key + lane);
  }
  return line;
}

/// Whether none of these queries sees any of these keys. It stops at the first query that does.
template <typename T>
PYNEEDLE_INLINE bool hides_block(const Mask<T>& mask, int64_t queries, int64_t keys) {
  if (!mask.exists()) return false;
#pragma nounroll
  for (int64_t query = mask.query_stride == 0 ? 0 : queries - 1; query >= 0; --query) {
    Line<T> seen = 0;
#pragma nounroll
    for (int64_t key = 0; key < keys; key += kLineKeys) {
      seen = bias_line(mask, query, key, keys - key) == Line<T>(kHidden<T>) ? seen : Line<T>(1);
    }
    if (simd::sum<T, kLineKeys>(seen) != 0) return false;
  }
  return true;
}

/// For a mask that is the same for all queries, as padding is. It leaves most rows untouched.
template <typename T, int Lanes>
PYNEEDLE_INLINE void add_key_biases(const Mask<T>& mask, const gemm::Panel<T, Lanes>& scores) {
  using V = simd::Vec<T, Lanes>;
#pragma nounroll
  for (int64_t key = 0; key < scores.rows; ++key) {
    const T bias = stored_bias(mask, 0, key);
    if (bias == 0) continue;
#pragma nounroll
    for (int64_t i = 0; i < scores.columns; i += Lanes) {
      simd::store(scores.at(key, i), biased<T>(scores.load(key, i), V(bias)));
    }
  }
}

/// Applies the mask to a panel that has a row for each key and a column for each query.
template <typename T, int Lanes>
PYNEEDLE_INLINE void add_biases(const Mask<T>& mask, const gemm::Panel<T, Lanes>& scores) {
  if (mask.query_stride == 0) return add_key_biases(mask, scores);
#pragma nounroll
  for (int64_t query = 0; query < scores.columns; query += kLineKeys) {
#pragma nounroll
    for (int64_t key = 0; key < scores.rows; key += kLineKeys) {
      Line<T> square[kLineKeys];
#pragma nounroll
      for (int i = 0; i < kLineKeys; ++i) {
        square[i] = bias_line(mask, smaller(query + i, scores.columns - 1), key, scores.rows - key);
      }
      simd::transpose<T>(square);
#pragma unroll
      for (int i = 0; i < kLineKeys; ++i) {
        if (key + i >= scores.rows) continue;
        T* const line = scores.at(key + i, query);
        simd::store(line, biased<T>(simd::load<T, kLineKeys>(line), square[i]));
      }
    }
  }
}

}  // namespace pyneedle::attn
