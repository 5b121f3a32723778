#pragma once

#include <optional>

#include "array/array.hpp"

namespace pyneedle {

enum class LossReduction : std::uint8_t { none, sum, mean };

struct CrossEntropyOptions {
  /// One for each class, or absent.
  Array weight;
  /// The share of each target that is spread evenly over the classes.
  double smoothing = 0;
  /// The mean divides by the labels' total weight, or for probabilities by the number of rows.
  LossReduction reduction = LossReduction::mean;
  /// The loss's, if it is not to be the logits'.
  std::optional<DType> dtype;
};

struct CrossEntropyResult {
  Array loss;
  /// A few values for each row.
  Array statistics;
};

/// The softmax cross-entropy of (N, C, ...) logits. The target is (N, ...) labels, or probabilities
/// of the logits' shape. Rows labelled `ignored` do not count. Any other label outside [0, C) makes
/// the loss NaN, gives its row no gradient, and raises IndexError at the next synchronisation.
CrossEntropyResult cross_entropy(const Array& logits, const Array& target,
                                 std::optional<int64_t> ignored,
                                 const CrossEntropyOptions& options = {});

/// What the sum of the rows' losses is divided by. It reads no logit, so the gradient of one row
/// does not have to wait for the loss of another.
Array cross_entropy_divisor(const Array& logits, const Array& target,
                            std::optional<int64_t> ignored,
                            const CrossEntropyOptions& options = {});

/// The gradient of the logits, in their dtype.
Array cross_entropy_backward(const Array& grad, const Array& logits, const Array& target,
                             const Array& statistics, std::optional<int64_t> ignored,
                             const CrossEntropyOptions& options = {});

}  // namespace pyneedle
