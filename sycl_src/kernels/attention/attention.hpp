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
  /// Optional. It broadcasts to (..., Tq, Tk), and is either bool, true where a key may be seen, or
  /// floats that are added to the scores.
  Array mask;
};

struct AttentionResult {
  Array output;
  /// What backward needs of each query's softmax.
  Array statistics;
};

struct AttentionGradients {
  Array queries;
  Array keys;
  Array values;
  /// In the mask's own shape. Absent unless it was asked for.
  Array mask;
};

/// softmax(scale * q @ k^T + mask) @ v, a block of scores at a time. The inputs may have any
/// strides, and their leading axes broadcast. The last of those axes counts heads, and consecutive
/// heads of queries may share one of keys and values. A query that sees no key gives zeros.
///
/// 16-bit inputs give a result of their dtype, and float32 statistics. The mask has no say in that.
AttentionResult attention(const AttentionInputs& inputs, const AttentionOptions& options);

/// Computes the scores again. The gradients have the broadcast leading axes, but those of keys and
/// values keep their own number of heads. The mask's has the mask's dtype.
AttentionGradients attention_backward(const Array& grad, const AttentionInputs& inputs,
                                      const AttentionResult& forward,
                                      const AttentionOptions& options, bool for_mask = false);

/// Throws unless `attention` takes this mask for scores of this shape.
void check_attention_mask(const Array& mask, const Dims& scores);

/// What dropout with this key multiplies attention's weights by, for weights of this shape.
Array attention_dropout_factors(const Array& random_key, const Dims& shape, DType dtype,
                                double dropout);

}  // namespace pyneedle
