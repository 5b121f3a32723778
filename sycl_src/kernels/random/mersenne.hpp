#pragma once

// NumPy's global generator, continued by a kernel. Initial values come from that generator, and
// NumPy draws them several times more slowly. The stream is serial, so only a CPU runs this.

#include "array/array.hpp"

namespace pyneedle {

/// Fills the contiguous float32 `out` with `offset + scale * x`, where x is what NumPy's legacy
/// `rand`, or `randn`, would draw next. `state` is MT19937's 624 words and its position among them,
/// as int64, and is advanced. Normal numbers come in pairs, so their count must be even.
void continue_mersenne(const Array& out, const Array& state, bool normal, double scale,
                       double offset);

}  // namespace pyneedle
