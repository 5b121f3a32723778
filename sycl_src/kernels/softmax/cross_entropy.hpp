#pragma once

#include <optional>

#include "array/array.hpp"

namespace pyneedle {

struct CrossEntropyResult {
  Array loss;
  /// Each row's maximum and log of its shifted sum, and then the number of rows that count.
  Array statistics;
};

/// The mean softmax cross-entropy of (N, C) logits and (N,) labels. Rows labelled `ignored` do
/// not count. Any other label outside [0, C) makes the loss NaN, gives its row no gradient, and
/// raises IndexError at the next synchronisation.
CrossEntropyResult cross_entropy(const Array& logits, const Array& labels,
                                 std::optional<int64_t> ignored);

Array cross_entropy_backward(const Array& grad, const Array& logits, const Array& labels,
                             const Array& statistics, std::optional<int64_t> ignored);

}  // namespace pyneedle
