#pragma once

// Normalisation of each image of (N, C, ...) over each of `groups` runs of channels. Results are in
// the memory order of a ChannelLayout. Dtypes are as for layer norm.

#include <optional>

#include "kernels/gemm/linear.hpp"

namespace pyneedle {

struct GroupNormResult {
  Array output;
  /// (N, 2, C): the mean and the reciprocal standard deviation of each channel's group.
  Array statistics;
};

GroupNormResult group_norm(const Array& x, const Array& weight, const Array& bias, int64_t groups,
                           double eps, std::optional<DType> dtype = {});

LayerGradients group_norm_backward(const Array& grad, const Array& x, const Array& weight,
                                   const Array& statistics, int64_t groups);

}  // namespace pyneedle
