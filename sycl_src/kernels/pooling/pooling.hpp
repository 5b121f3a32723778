#pragma once

// Pooling over the last two axes of (N, C, H, W). Results are channels-last in memory.

#include "array/array.hpp"
#include "kernels/common/window.hpp"

namespace pyneedle {

struct PoolOptions {
  /// The window's size; or, if adaptive, the output's, with the windows spread to cover the image.
  Pair size{2, 2};
  Pair stride{2, 2};
  Pair padding{0, 0};
  bool adaptive = false;
};

struct MaxPoolResult {
  Array output;
  /// Where in its window each maximum first stands: a byte, if the window is small enough.
  Array winners;
};

MaxPoolResult max_pool(const Array& x, const PoolOptions& options);

/// Padding counts as zeros in the average, as it does by default in PyTorch.
Array average_pool(const Array& x, const PoolOptions& options);

/// The input's gradient: of max_pool if `winners` is given, else of average_pool.
Array pool_backward(const Array& grad, const Array& winners, const Dims& input_shape,
                    const PoolOptions& options);

}  // namespace pyneedle
