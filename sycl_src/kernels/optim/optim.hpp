#pragma once

// Fused optimiser steps over many tensors of one dtype on one device. They update in place. They
// allocate only to copy a tensor that is not dense in its parameter's order, or a gradient that
// lies on its parameter. Gradients are copied before any update.
//
// 16-bit parameters are updated in float32 and rounded once. Their rate is float32. Their moments
// share one dtype, which should be float32: in float16, squared gradients underflow.

#include <span>
#include <utility>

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
  /// With these, Adam's two moments are the `ratios` and `roots` of Int8Moments.
  Array scales{};
};

/// A record's operands are the rate, then each slot's arrays in the order of OptimizerSlot. Only
/// 8-bit moments have the last.
inline constexpr int kSlotOperands = 5;
inline constexpr int kInt8SlotOperands = 6;

inline constexpr int64_t kMomentBlock = 256;
inline constexpr int64_t kScalesPerBlock = 3;

/// Adam's moments in a byte each. If the scales and the roots are all zero, so are the moments.
struct Int8Moments {
  /// Both are uint8 in the parameter's shape. Blocks follow their order in memory.
  Array ratios;
  Array roots;
  /// float32, with a row of kScalesPerBlock for each kMomentBlock elements.
  Array scales;
};

void check_int8_moments(const Int8Moments& moments, const Dims& shape);

/// Rounds to the nearest codes.
void encode_moments(const Array& m, const Array& v, const Int8Moments& into);

/// Both moments, as float32 or float64.
std::pair<Array, Array> decode_moments(const Int8Moments& moments, DType dtype);

/// `rate` is one value on the device, so that a recorded step follows a schedule. Either all slots
/// have 8-bit moments or none. Those need beta1^2 < beta2, which is what bounds m / sqrt(v).
void adam_step(std::span<const OptimizerSlot> slots, const Array& rate, const AdamOptions& options);

/// u = momentum * u + (1 - dampening) * g; p -= rate * u. A slot whose `steps` is zero is not
/// dampened, as in PyTorch's first step, and `steps` then becomes one.
void sgd_step(std::span<const OptimizerSlot> slots, const Array& rate, const SgdOptions& options);

}  // namespace pyneedle
