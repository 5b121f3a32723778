#pragma once

// The device's generator. Its words depend only on a key and a counter, so any work-item can draw
// any part of a tensor.

#include "array/array.hpp"
#include "kernels/common/simd.hpp"

namespace pyneedle::random {

/// The counters that the CPU schedule takes at once.
inline constexpr int kLanes = 16;

template <int N>
using Words = simd::Vec<std::uint32_t, N>;

/// Philox-4x32-10 (Salmon et al., 2011), for the N counters from `first`, a multiple of N.
template <int N>
PYNEEDLE_INLINE void philox(std::uint64_t seed, std::uint64_t draw, std::uint64_t first,
                            Words<N> (&words)[4]) {
  words[0] = simd::lane_numbers<std::uint32_t, N>() + static_cast<std::uint32_t>(first);
  words[1] = static_cast<std::uint32_t>(first >> 32);
  words[2] = static_cast<std::uint32_t>(draw);
  words[3] = static_cast<std::uint32_t>(draw >> 32);
  auto low_key = static_cast<std::uint32_t>(seed);
  auto high_key = static_cast<std::uint32_t>(seed >> 32);
#pragma nounroll
  for (int round = 0; round < 10; ++round, low_key += 0x9E3779B9U, high_key += 0xBB67AE85U) {
    const auto left = simd::convert<std::uint64_t>(words[0]) * std::uint64_t{0xD2511F53};
    const auto right = simd::convert<std::uint64_t>(words[2]) * std::uint64_t{0xCD9E8D57};
    words[0] = simd::convert<std::uint32_t>(right >> 32) ^ words[1] ^ low_key;
    words[1] = simd::convert<std::uint32_t>(right);
    words[2] = simd::convert<std::uint32_t>(left >> 32) ^ words[3] ^ high_key;
    words[3] = simd::convert<std::uint32_t>(left);
  }
}

inline void require_key(const Array& key) {
  if (key.shape() != Dims{2} || key.dtype() != DType::int64 || !key.is_contiguous()) {
    fail("a random key is two contiguous int64, not ", key.dtype(), " of shape ", key.shape());
  }
}

}  // namespace pyneedle::random
