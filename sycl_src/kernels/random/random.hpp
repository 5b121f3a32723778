#pragma once

#include "array/array.hpp"

namespace pyneedle {

/// The device's generator as two int64: the seed, and the number of keys drawn so far.
/// It lives outside the pool, and is uninitialised until someone writes it.
Array random_state(Device& device);

/// Returns the state as it is, and advances it on the device, so a replay draws afresh.
Array draw_key(const Array& state);

/// Zeroes each element with probability `p`, and scales the rest by 1 / (1 - p).
/// The mask follows from `key` and the elements' places in `order`, so it is never stored.
Array dropout(const Array& x, const Array& key, double p, const Dims& order);

}  // namespace pyneedle
