// The LSTM's GPU schedule: one launch for each step, in which a team multiplies for a few cells and
// then applies the formulas to them.

#include "kernels/gemm/tensor_path.hpp"
#include "kernels/rnn/gpu_product.hpp"
#include "kernels/rnn/tensor_product.hpp"

namespace pyneedle::rnn {
namespace {

/// A member has one cell, in the first lane of the narrowest vector.
template <typename T>
using OneCell = Cell<T, 2>;

/// Where the cell states or their gradients wait for the next step: in `result`, which ends with
/// the last of them, unless that would round them.
template <typename Product, typename T>
T* carried_cells(const Product& /*product*/, T* result) {
  return result;
}

template <typename Product>
float* carried_cells(const Product& product, MixedOut /*result*/) {
  return product.cells;
}

template <typename Product>
struct ForwardStep : Product {
  using Product::shape;
  using Storage = typename Product::Storage;
  using T = typename Storage::Real;

  typename Storage::Out gates;
  typename Storage::Out states;
  typename Storage::In projected;
  typename Storage::In first_hidden;
  typename Storage::In first_cell;
  T* carried;
  int64_t step = 0;

  explicit ForwardStep(const Submission& submission)
      : Product(submission),
        gates(Storage::at(submission, kSavedGates)),
        states(Storage::at(submission, kStates)),
        projected(Storage::at(submission, kProjected)),
        first_hidden(Storage::at(submission, kHidden)),
        first_cell(Storage::at(submission, kCell)),
        carried(carried_cells(*this, states + shape.offset(shape.steps + 1, 0))) {}

  /// The first launch also copies the first states, so there is one even with no steps.
  void submit(const Submission& submission) {
    for (step = 0; step < larger(shape.steps, 1); ++step) {
      this->take_rows(
          step, step == 0 ? first_hidden : typename Storage::In(states + shape.offset(step, 0)));
      submission.for_each_team<T>(this->tasks(), Product::kLocalElements, *this);
    }
  }

  PYNEEDLE_INLINE void operator()(const Team<kTeamSize>& team, int64_t task, T* local) const {
    const auto part = this->share(task, team.member());
    const auto at = [&](int64_t time, int64_t parts = 1) {
      return shape.offset(time, part.row, parts) + part.unit;
    };
    const bool advances = part.has_cell && step < shape.steps;
    // These loads travel while the product runs.
    T inputs[kGates] = {};
    T state = 0;
    if (part.has_cell) state = step == 0 ? first_cell[at(0)] : carried[at(0)];
    if (advances) {
#pragma unroll
      for (int i = 0; i < kGates; ++i) inputs[i] = projected[at(step, kGates) + (i * shape.size)];
    }
    const T* const totals = this->multiply(team, part, local) + team.member();
    T hidden = 0;
    if (advances) {
      OneCell<T> cell;
      cell.saved[kGates] = state;
#pragma unroll
      for (int i = 0; i < kGates; ++i) {
        cell.saved[i] = OneCell<T>::activate(i, totals[i * Product::kCells] + inputs[i]);
      }
#pragma unroll
      for (int i = 0; i < kSaved; ++i) {
        put(gates + (at(step, kSaved) + (i * shape.size)), cell.saved[i].x);
      }
      state = cell.state().x;
      hidden = cell.hidden().x;
      put(states + at(step + 1), hidden);
    }
    this->pass_on(part, 0, hidden);
    if (!part.has_cell) return;
    carried[at(0)] = state;
    if (step + 1 >= shape.steps) put(states + at(shape.steps + 1), state);
    if (step == 0) put(states + at(0), first_hidden[at(0)]);
  }
};

/// Finds the gradient of the state after `done` steps, and takes it into the step before.
template <typename Product>
struct BackwardStep : Product {
  using Product::shape;
  using Storage = typename Product::Storage;
  using T = typename Storage::Real;

  typename Storage::In gates;
  typename Storage::In grad;
  typename Storage::Out for_projected;
  typename Storage::Out for_hidden;
  typename Storage::Out for_cell;
  T* carried;
  int64_t done = 0;

  explicit BackwardStep(const Submission& submission)
      : Product(submission),
        gates(Storage::at(submission, kSavedGates)),
        grad(Storage::at(submission, kGrad)),
        for_projected(Storage::at(submission, kForProjected)),
        for_hidden(Storage::at(submission, kForHidden)),
        for_cell(Storage::at(submission, kForCell)),
        carried(carried_cells(*this, for_cell)) {}

  void submit(const Submission& submission) {
    for (done = shape.steps; done >= 0; --done) {
      this->take_rows(done, done < shape.steps ? for_projected + shape.offset(done, 0, kGates)
                                               : typename Storage::Out());
      submission.for_each_team<T>(this->tasks(), Product::kLocalElements, *this);
    }
  }

  PYNEEDLE_INLINE void operator()(const Team<kTeamSize>& team, int64_t task, T* local) const {
    const auto part = this->share(task, team.member());
    const auto at = [&](int64_t time, int64_t parts = 1) {
      return shape.offset(time, part.row, parts) + part.unit;
    };
    const bool retreats = part.has_cell && done > 0;
    // These loads travel while the product runs.
    OneCell<T> cell{};
    T hidden = 0;
    T state = 0;
    if (part.has_cell) {
      hidden = grad[at(done)];
      state = done == shape.steps ? grad[at(done + 1)] : carried[at(0)];
    }
    if (retreats) {
#pragma unroll
      for (int i = 0; i < kSaved; ++i) {
        cell.saved[i] = gates[at(done - 1, kSaved) + (i * shape.size)];
      }
    }
    const T* const totals = this->multiply(team, part, local) + team.member();
    if (part.has_cell) {
#pragma unroll
      for (int i = 0; i < kGates; ++i) hidden += totals[i * Product::kCells];
    }
    typename OneCell<T>::V for_sums[kGates] = {};
    if (retreats) {
      carried[at(0)] = cell.retreat(hidden, state, for_sums).x;
#pragma unroll
      for (int i = 0; i < kGates; ++i) {
        put(for_projected + (at(done - 1, kGates) + (i * shape.size)), for_sums[i].x);
      }
    } else if (part.has_cell) {
      put(for_hidden + at(0), hidden);
      put(for_cell + at(0), state);
    }
#pragma unroll
    for (int i = 0; i < kGates; ++i) this->pass_on(part, i, for_sums[i].x);
  }
};

template <template <typename> typename Step, bool IsBackward>
void submit_steps(const Submission& submission) {
  const DType factors = submission.params<LstmSettings>().factors;
  if (is_narrow(factors)) return Step<TensorStepProduct<IsBackward>>(submission).submit(submission);
  dispatch_float(factors, [&]<typename T>() {
    Step<StepProduct<T, IsBackward>>(submission).submit(submission);
  });
}

}  // namespace

bool takes_tensor_cores(Device& device, DType factors) {
  return is_narrow(factors) && tensor::path(device) != tensor::Path::failed;
}

std::size_t scratch_for_tensor_cores(const LstmShape& shape, bool is_backward) {
  return TensorScratch{shape, is_backward}.bytes();
}

void submit_lstm_on_gpu(const Submission& submission) {
  submit_steps<ForwardStep, false>(submission);
}

void submit_lstm_backward_on_gpu(const Submission& submission) {
  submit_steps<BackwardStep, true>(submission);
}

}  // namespace pyneedle::rnn
