#pragma once

// Fused optimiser steps over many tensors of one dtype on one device. They update in place. They
// allocate only to copy a tensor that is not dense in its parameter's order, or a gradient that
// lies on its parameter. Gradients are copied before any update.
//
// 16-bit parameters are updated in float32 and rounded once. Their rate is float32. Their moments
// share one dtype, which should be float32: in float16, squared gradients underflow.

#include <span>

#include "array/array.hpp"

namespace pyneedle {

struct AdamOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  /// Decay the parameter itself, as AdamW does, rather than add to its gradient.
  bool decoupled = false;
};

struct SgdOptions {
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
};

/// One tensor of a step. SGD uses `first_moment` only with momentum, and never `second_moment`.
struct OptimizerSlot {
  Array parameter;
  Array gradient;
  Array first_moment;
  Array second_moment;
  /// One int64: the steps that this parameter has taken.
  Array steps;
};

/// A record's operands are the rate, then each slot's arrays in the order of OptimizerSlot.
inline constexpr int kSlotOperands = 5;

/// `rate` is one value on the device, so that a recorded step follows a schedule.
void adam_step(std::span<const OptimizerSlot> slots, const Array& rate, const AdamOptions& options);

/// u = momentum * u + (1 - dampening) * g; p -= rate * u. A slot whose `steps` is zero is not
/// dampened, as in PyTorch's first step, and `steps` then becomes one.
void sgd_step(std::span<const OptimizerSlot> slots, const Array& rate, const SgdOptions& options);

}  // namespace pyneedle
