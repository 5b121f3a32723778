#pragma once

// What both schedules of the LSTM share: its launch record and the cell's formulas.

#include "kernels/common/exponential.hpp"
#include "launch/launch.hpp"

namespace pyneedle::rnn {

inline constexpr int64_t kGates = 4;
inline constexpr int64_t kSaved = kGates + 1;

struct LstmShape {
  int64_t steps;
  int64_t batch;
  int64_t size;

  /// The offset of a row in a (steps, batch, parts * size) array.
  [[nodiscard]] PYNEEDLE_INLINE int64_t offset(int64_t step, int64_t row, int64_t parts = 1) const {
    return ((step * batch) + row) * parts * size;
  }
};

struct LstmSettings {
  LstmShape shape;
  /// What the weight and each step's rows are rounded to, before they are multiplied.
  DType factors;
};

/// The operands of the forward kernel, in order. Backward starts with the same two.
enum ForwardPlace : std::uint8_t { kWeight, kSavedGates, kStates, kProjected, kHidden, kCell };
enum BackwardPlace : std::uint8_t { kGrad = kSavedGates + 1, kForProjected, kForHidden, kForCell };

/// One step of a vector of hidden units.
template <typename T, int Lanes>
struct Cell {
  using V = simd::Vec<T, Lanes>;

  /// The gates i, f, g and o, and the cell state before the step.
  V saved[kSaved];

  static PYNEEDLE_INLINE V activate(int64_t gate, V sum) {
    return gate == 2 ? simd::gate_tanh(sum) : simd::gate_sigmoid(sum);
  }

  [[nodiscard]] PYNEEDLE_INLINE V state() const {
    return (saved[1] * saved[kGates]) + (saved[0] * saved[2]);
  }
  [[nodiscard]] PYNEEDLE_INLINE V hidden() const { return saved[3] * simd::gate_tanh(state()); }

  /// From the gradients of the step's results, finds those of the gates' sums, and returns that of
  /// the state before it.
  PYNEEDLE_INLINE V retreat(V for_hidden, V for_state, V (&for_sums)[kGates]) const {
    const auto& [i, f, g, o, before] = saved;
    const V squashed = simd::gate_tanh(state());
    for_state += for_hidden * o * (T(1) - (squashed * squashed));
    for_sums[0] = for_state * g * i * (T(1) - i);
    for_sums[1] = for_state * before * f * (T(1) - f);
    for_sums[2] = for_state * i * (T(1) - (g * g));
    for_sums[3] = for_hidden * squashed * o * (T(1) - o);
    return for_state * f;
  }
};

/// Whether the GPU schedule multiplies such factors on tensor cores. Only then does it take 16-bit
/// operands, and need scratch.
bool takes_tensor_cores(Device& device, DType factors);
std::size_t scratch_for_tensor_cores(const LstmShape& shape, bool is_backward);

void submit_lstm_on_gpu(const Submission& submission);
void submit_lstm_backward_on_gpu(const Submission& submission);

}  // namespace pyneedle::rnn
