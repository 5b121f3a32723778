#pragma once

// The draws of attention's dropout: a hash of the key's number, seeded for each query.

#include <cstdint>

#include "base/compiler.hpp"

namespace pyneedle::attn::weight_hash {

/// A draw is a whole number below 2**24. This scales it to [0, 1).
inline constexpr float kUnit = 0x1p-24F;

/// The finaliser of SplitMix64.
PYNEEDLE_INLINE std::uint64_t scramble_wide(std::uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31U);
}

/// The finaliser of MurmurHash3. `Bits` is 32 bits, or a vector of them.
template <typename Bits>
PYNEEDLE_INLINE Bits scramble(Bits x) {
  x = (x ^ (x >> 16U)) * 0x85ebca6bU;
  x = (x ^ (x >> 13U)) * 0xc2b2ae35U;
  return x ^ (x >> 16U);
}

PYNEEDLE_INLINE std::uint64_t stream(const std::int64_t* random_key) {
  return scramble_wide(scramble_wide(random_key[0]) + random_key[1]);
}

/// Queries are numbered through all heads.
PYNEEDLE_INLINE std::uint64_t seed(std::uint64_t stream, std::int64_t query) {
  return scramble_wide(stream + query);
}

/// `low` and `high` are the halves of the query's seed.
template <typename Bits>
PYNEEDLE_INLINE Bits draw(Bits low, Bits high, std::int64_t key) {
  return scramble<Bits>(scramble<Bits>(low + static_cast<std::uint32_t>(key)) ^ high) >> 8U;
}

/// Whether the query with this seed loses its weight for `key`, which has probability `p`.
template <typename T>
PYNEEDLE_INLINE bool drops(std::uint64_t seed, std::int64_t key, T p) {
  return T(draw<std::uint32_t>(seed, seed >> 32U, key)) * T(kUnit) < p;
}

}  // namespace pyneedle::attn::weight_hash
