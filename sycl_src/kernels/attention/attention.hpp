#pragma once

#include "array/array.hpp"

namespace pyneedle {

struct AttentionOptions {
  double scale;
  /// The last query sees every key, and each query before it one key fewer.
  bool causal;
  /// The probability of dropping a weight.
  double dropout;
};

struct AttentionInputs {
  Array queries;  ///< (..., Tq, D)
  Array keys;     ///< (..., Tk, D)
  Array values;   ///< (..., Tk, Dv)
  /// From `draw_key`. Needed only with dropout.
  Array random_key;
};

struct AttentionResult {
  Array output;
  /// Each query's log of its sum of weights.
  Array statistics;
};

struct AttentionGradients {
  Array queries;
  Array keys;
  Array values;
};

/// softmax(scale * q @ k^T) @ v, a block of scores at a time. The leading axes broadcast, and the
/// inputs may have any strides. A query that sees no key gives zeros.
AttentionResult attention(const AttentionInputs& inputs, const AttentionOptions& options);

/// Computes the scores again. The gradients have the broadcast leading axes.
AttentionGradients attention_backward(const Array& grad, const AttentionInputs& inputs,
                                      const AttentionResult& forward,
                                      const AttentionOptions& options);

}  // namespace pyneedle
