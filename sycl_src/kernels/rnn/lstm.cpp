// On a CPU the recurrent weight is packed once. Then each time step is one kernel, in which a task
// multiplies for a panel of hidden units and applies the cell to them while they are in cache.

#include "kernels/rnn/lstm.hpp"

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/gemm/cpu_panel.hpp"
#include "kernels/rnn/record.hpp"
#include "launch/cost.hpp"

namespace pyneedle {
namespace {

using namespace rnn;
using gemm::Matrix;
using gemm::Target;

constexpr int64_t kTaskRows = 48;

/// A task's rows of the batch and its hidden units.
struct Share {
  int64_t row;
  int64_t rows;
  int64_t unit;
  int64_t units;
};

/// What both directions share.
template <typename T, int Lanes>
struct Recurrence {
  using Tile = gemm::Panel<T, Lanes>;

  LstmShape shape;
  Matrix<T> weight;
  T* gates;
  T* packed;

  explicit Recurrence(const Submission& submission)
      : shape(submission.params<LstmShape>()),
        weight{submission.data<T>(0), submission.array(0).stride(0), submission.array(0).stride(1)},
        gates(submission.data<T>(1)),
        packed(submission.scratch<T>().data()) {}

  [[nodiscard]] PYNEEDLE_INLINE int64_t row_tasks() const {
    return ceil_div(shape.batch, kTaskRows);
  }
  [[nodiscard]] int64_t tasks() const { return row_tasks() * ceil_div(shape.size, Tile::kColumns); }

  [[nodiscard]] PYNEEDLE_INLINE Share share(int64_t task) const {
    const int64_t row = task % row_tasks() * kTaskRows;
    const int64_t unit = task / row_tasks() * Tile::kColumns;
    return {row, smaller(kTaskRows, shape.batch - row), unit,
            smaller(Tile::kColumns, shape.size - unit)};
  }

  [[nodiscard]] PYNEEDLE_INLINE int64_t offset(int64_t step, int64_t row, int64_t parts = 1) const {
    return shape.offset(step, row, parts);
  }

  [[nodiscard]] PYNEEDLE_INLINE T* panels(const Share& part) const {
    return packed + (part.unit * kGates * shape.size);
  }

  /// Calls `visit(row, load, store)` for each vector of the share. `load(array)` and
  /// `store(array, value)` take the address of a row's first unit.
  template <typename Visit>
  static PYNEEDLE_INLINE void for_each_vector(const Share& part, const Visit& visit) {
    const int64_t end = part.unit + part.units;
#pragma nounroll
    for (int64_t row = part.row; row < part.row + part.rows; ++row) {
#pragma nounroll
      for (int64_t unit = part.unit; unit < end; unit += Lanes) {
        visit(
            row, [=](const T* from) { return simd::load<T, Lanes>(from + unit, end - unit); },
            [=](T* to, simd::Vec<T, Lanes> value) { simd::store(to + unit, value, end - unit); });
      }
    }
  }
};

template <typename T, int Lanes>
struct Forward : Recurrence<T, Lanes> {
  using Base = Recurrence<T, Lanes>;
  using Base::offset;
  using Base::shape;
  using typename Base::Tile;
  using V = simd::Vec<T, Lanes>;

  T* states;
  const T* projected;
  const T* first_hidden;
  const T* first_cell;

  [[nodiscard]] PYNEEDLE_INLINE Tile panel(const Share& part, int64_t gate) const {
    return {this->panels(part) + (gate * shape.size * Tile::kColumns), shape.size, part.units};
  }

  PYNEEDLE_INLINE void start(const Share& part) const {
    for (int64_t gate = 0; gate < kGates && part.row == 0; ++gate) {
      panel(part, gate).pack(gemm::from(this->weight, 0, (gate * shape.size) + part.unit));
    }
    Base::for_each_vector(part, [&](int64_t row, const auto& load, const auto& store) {
      store(states + offset(0, row), load(first_hidden + offset(0, row)));
      store(states + offset(shape.steps + 1, row), load(first_cell + offset(0, row)));
    });
  }

  PYNEEDLE_INLINE void advance(const Share& part, int64_t step) const {
    const int64_t size = shape.size;
    const Matrix<T> hidden{states + offset(step, part.row), size, 1};
#pragma nounroll
    for (int64_t gate = 0; gate < kGates; ++gate) {
      T* const to = this->gates + offset(step, part.row, kSaved) + (gate * size) + part.unit;
      multiply_deep(hidden, panel(part, gate),
                    Target<T>{to, kSaved * size, part.rows, part.units, false});
    }
    Base::for_each_vector(part, [&](int64_t row, const auto& load, const auto& store) {
      T* const saved = this->gates + offset(step, row, kSaved);
      T* const state = states + offset(shape.steps + 1, row);
      Cell<T, Lanes> cell;
#pragma unroll
      for (int64_t i = 0; i < kGates; ++i) {
        const V sum =
            load(saved + (i * size)) + load(projected + offset(step, row, kGates) + (i * size));
        cell.saved[i] = Cell<T, Lanes>::activate(i, sum);
        store(saved + (i * size), cell.saved[i]);
      }
      cell.saved[kGates] = load(state);
      store(saved + (kGates * size), cell.saved[kGates]);
      store(state, cell.state());
      store(states + offset(step + 1, row), cell.hidden());
    });
  }
};

/// Walks back in time. `for_hidden` and `for_cell` hold the gradients of the state reached.
template <typename T, int Lanes>
struct Backward : Recurrence<T, Lanes> {
  using Base = Recurrence<T, Lanes>;
  using Base::offset;
  using Base::shape;
  using typename Base::Tile;
  using V = simd::Vec<T, Lanes>;

  const T* grad;
  T* for_projected;
  T* for_hidden;
  T* for_cell;

  /// Finds the gradient of the state after `done` steps, and takes it into the step before.
  PYNEEDLE_INLINE void retreat(const Share& part, int64_t done) const {
    const int64_t size = shape.size;
    const bool is_last = done == shape.steps;
    const Tile panel{this->panels(part), kGates * size, part.units};
    if (!is_last) {
      multiply_deep(Matrix<T>{for_projected + offset(done, part.row, kGates), kGates * size, 1},
                    panel,
                    Target<T>{for_hidden + offset(0, part.row) + part.unit, size, part.rows,
                              part.units, false});
    } else if (part.row == 0) {
      panel.pack(gemm::from(gemm::transposed(this->weight), 0, part.unit));
    }
    Base::for_each_vector(part, [&](int64_t row, const auto& load, const auto& store) {
      V hidden = load(grad + offset(done, row));
      if (!is_last) hidden += load(for_hidden + offset(0, row));
      V cell = load(is_last ? grad + offset(done + 1, row) : for_cell + offset(0, row));
      if (done == 0) {
        store(for_hidden + offset(0, row), hidden);
      } else {
        const T* const saved = this->gates + offset(done - 1, row, kSaved);
        Cell<T, Lanes> step;
#pragma unroll
        for (int64_t i = 0; i < kSaved; ++i) step.saved[i] = load(saved + (i * size));
        V for_sums[kGates];
        cell = step.retreat(hidden, cell, for_sums);
        T* const to = for_projected + offset(done - 1, row, kGates);
#pragma unroll
        for (int64_t i = 0; i < kGates; ++i) store(to + (i * size), for_sums[i]);
      }
      store(for_cell + offset(0, row), cell);
    });
  }
};

void submit_forward(const Submission& submission) {
  if (submission.on_gpu_schedule()) return submit_lstm_on_gpu(submission);
  gemm::dispatch_panels(submission, [&]<typename T, int Lanes>() {
    const auto operand = [&](int index) { return submission.data<T>(index); };
    const Forward<T, Lanes> body{Recurrence<T, Lanes>(submission), operand(2), operand(3),
                                 operand(4), operand(5)};
    for (int64_t step = -1; step < body.shape.steps; ++step) {
      submission.for_each_task(body.tasks(), [=](int64_t task) {
        if (step < 0) return body.start(body.share(task));
        body.advance(body.share(task), step);
      });
    }
  });
}

void submit_backward(const Submission& submission) {
  if (submission.on_gpu_schedule()) return submit_lstm_backward_on_gpu(submission);
  gemm::dispatch_panels(submission, [&]<typename T, int Lanes>() {
    const auto operand = [&](int index) { return submission.data<T>(index); };
    const Backward<T, Lanes> body{Recurrence<T, Lanes>(submission), operand(2), operand(3),
                                  operand(4), operand(5)};
    for (int64_t done = body.shape.steps; done >= 0; --done) {
      submission.for_each_task(body.tasks(),
                               [=](int64_t task) { body.retreat(body.share(task), done); });
    }
  });
}

/// Each gate takes one multiply-add for each element of the hidden state.
double lstm_work(const Launch& record) {
  return for_each_element(record, 1, record.array(0).extent(0));
}

const Kernel kLstm{.name = "lstm", .submit = submit_forward, .multiply_adds = lstm_work};
const Kernel kLstmBackward{
    .name = "lstm_backward", .submit = submit_backward, .multiply_adds = lstm_work};

/// The shape of a run, from an array of shape (T, B, parts * H).
LstmShape shape_of(const Array& sequence, int64_t parts, const Array& weight) {
  if (weight.rank() != 2 || weight.extent(1) != kGates * weight.extent(0)) {
    fail("an LSTM's recurrent weight must have shape (H, 4H), but has ", weight.shape());
  }
  const int64_t size = weight.extent(0);
  if (sequence.rank() != 3 || sequence.extent(2) != parts * size) {
    fail("an LSTM of size ", size, " needs gates of shape (T, B, ", parts * size, "), but got ",
         sequence.shape());
  }
  return {sequence.extent(0), sequence.extent(1), size};
}

Scratch packed_weight(const Device& device, DType dtype, const LstmShape& shape) {
  if (device.info().schedule == Schedule::gpu) return {};
  const int64_t units = round_up(shape.size, gemm::panel_columns(device.info(), dtype));
  const auto bytes = static_cast<std::size_t>(units * kGates * shape.size * item_size(dtype));
  return {bytes, bytes};
}

/// The dtypes of a run, from its precision and its operands.
struct Dtypes {
  DType factors;
  DType result;

  Dtypes(const Precision& precision, std::initializer_list<const Array*> operands)
      : factors(precision.factors.value_or(stored_float_dtype("LSTM", operands))),
        result(precision.result.value_or(factors)) {
    if (!is_floating(factors) || !is_floating(result)) {
      fail<DTypeError>("an LSTM's precision must name floats, not ", factors, " and ", result);
    }
  }
};

}  // namespace

LstmResult lstm(const Array& projected, const Array& weight, const Array& hidden, const Array& cell,
                const Precision& precision) {
  const Dtypes dtypes(precision, {&projected, &weight, &hidden, &cell});
  const DType dtype = computed_in(dtypes.factors);
  const LstmShape shape = shape_of(projected, kGates, weight);
  const auto [steps, batch, size] = shape;
  require_shape("the LSTM's hidden state", hidden, {batch, size});
  require_shape("the LSTM's cell state", cell, {batch, size});
  Device& device = projected.device();
  LstmResult result{Array::empty(device, {steps + 2, batch, size}, dtype),
                    Array::empty(device, {steps, batch, kSaved * size}, dtype)};
  launch(
      {.kernel = &kLstm,
       .params = Params(shape),
       .operands = {reads(as_dtype(as_dtype(weight, dtypes.factors), dtype)), writes(result.gates),
                    writes(result.states), reads(contiguous(projected, dtype)),
                    reads(contiguous(hidden, dtype)), reads(contiguous(cell, dtype))},
       .scratch = packed_weight(device, dtype, shape)});
  return {as_dtype(result.states, dtypes.result), as_dtype(result.gates, dtypes.result)};
}

LstmGradients lstm_backward(const Array& grad, const Array& weight, const Array& gates,
                            const Precision& precision) {
  const Dtypes dtypes(precision, {&grad, &weight, &gates});
  const DType dtype = computed_in(dtypes.factors);
  const LstmShape shape = shape_of(gates, kSaved, weight);
  const auto [steps, batch, size] = shape;
  require_shape("the gradient of the LSTM's states", grad, {steps + 2, batch, size});
  Device& device = grad.device();
  LstmGradients result{Array::empty(device, {steps, batch, kGates * size}, dtype),
                       Array::empty(device, {batch, size}, dtype),
                       Array::empty(device, {batch, size}, dtype)};
  launch({.kernel = &kLstmBackward,
          .params = Params(shape),
          .operands = {reads(as_dtype(as_dtype(weight, dtypes.factors), dtype)),
                       reads(contiguous(gates, dtype)), reads(contiguous(grad, dtype)),
                       writes(result.projected), writes(result.hidden), writes(result.cell)},
          .scratch = packed_weight(device, dtype, shape)});
  return {as_dtype(result.projected, dtypes.factors), as_dtype(result.hidden, dtypes.result),
          as_dtype(result.cell, dtypes.result)};
}

}  // namespace pyneedle
