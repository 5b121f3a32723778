#pragma once

#include "array/array.hpp"
#include "kernels/gemm/precision.hpp"

namespace pyneedle {

struct LstmResult {
  /// (T + 2, B, H): the hidden state before the first step and after each, then the last cell.
  Array states;
  /// (T, B, 5H): each step's gates i, f, g and o, and the cell that it started from.
  Array gates;
};

struct LstmGradients {
  Array projected;
  Array hidden;
  Array cell;
};

/// Runs the LSTM cell over T steps. `projected` is (T, B, 4H): the input's share of the gates,
/// biases included. `weight` is (H, 4H), and `hidden` and `cell` are (B, H). Both results have
/// the precision's result dtype. A 16-bit cell state is carried from step to step in float32.
LstmResult lstm(const Array& projected, const Array& weight, const Array& hidden, const Array& cell,
                const Precision& precision = {});

/// `grad` is the gradient of the states. The weight's gradient is a plain product, of the hidden
/// states before each step and the gradient of `projected`. That has the dtype of the precision's
/// factors, and the other two gradients have its result dtype.
LstmGradients lstm_backward(const Array& grad, const Array& weight, const Array& gates,
                            const Precision& precision = {});

}  // namespace pyneedle
