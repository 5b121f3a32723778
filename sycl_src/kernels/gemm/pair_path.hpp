#pragma once

// Which tile a CPU multiplies bfloat16 on.

#include <string>

#include "runtime/device.hpp"

namespace pyneedle::gemm {

enum class PairPath : std::uint8_t {
  none,    ///< factors are widened as they are packed, for the float32 tile
  twin,    ///< the tile of pairs in portable arithmetic, which is only for tests
  native,  ///< the tile of pairs on vdpbf16ps
};

struct PairChoice {
  PairPath path;
  /// Empty if the path is native.
  std::string reason;
};

/// The first call for a device has the tile of pairs prove itself on a product with a known answer.
/// No recording, trace or counter sees that.
const PairChoice& pair_choice(Device& device);

inline PairPath pair_path(Device& device) { return pair_choice(device).path; }

}  // namespace pyneedle::gemm
