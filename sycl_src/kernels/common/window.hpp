#pragma once

#include <array>

#include "array/dims.hpp"

namespace pyneedle {

/// A setting of a sliding window: one value for the height, and one for the width.
using Pair = std::array<int64_t, 2>;

inline Dims as_dims(const Pair& pair) { return {pair[0], pair[1]}; }

inline void require_range(const char* name, const Pair& pair, int64_t least) {
  // The bound keeps every product of two settings well inside 64 bits.
  if (std::ranges::min(pair) < least || std::ranges::max(pair) > (int64_t{1} << 24)) {
    fail(name, " must be between ", least, " and 2**24, but is ", as_dims(pair));
  }
}

}  // namespace pyneedle
