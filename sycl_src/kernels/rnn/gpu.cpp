// The LSTM's GPU schedule: one launch for each step. A step's product is small, and the next one
// waits for it. So a team takes only a few rows and hidden units, and its members split the depth:
// each asks for its operands at once, straight from device memory, and their sums meet afterwards.

#include "kernels/common/dispatch.hpp"
#include "kernels/rnn/record.hpp"
#include "launch/submission.hpp"

namespace pyneedle::rnn {
namespace {

/// For each gate, the product of a step's rows and that gate's square of the weight. Backward
/// takes the gate's own columns of the rows, and the square's transpose.
template <typename T, bool IsBackward>
struct StepProduct {
  using Quad = simd::Vec<T, 4>;
  static constexpr int kRows = 32 / sizeof(T);
  static constexpr int kUnits = 8;
  static constexpr int kCells = kRows * kUnits;
  /// A member has a gate, a quad of units, and one of these slices of the depth.
  static constexpr int kSlices = kTeamSize / kGates / 2;
  static constexpr int kSums = kRows * 4;
  static constexpr int kPitch = kSums + 4;
  static constexpr int kLocalElements = (kTeamSize * kPitch) + (kGates * kCells);
  static_assert(kLocalElements * sizeof(T) <= kMaxTeamBytes);

  LstmShape shape;
  const T* weight;
  int64_t row_stride;
  int64_t column_stride;
  /// Null where the product is zero.
  const T* rows = nullptr;
  bool in_quads = false;

  explicit StepProduct(const Submission& submission)
      : shape(submission.params<LstmShape>()),
        weight(submission.data<T>(0)),
        row_stride(submission.array(0).stride(0)),
        column_stride(submission.array(0).stride(1)) {}

  void take_rows(const T* first) {
    const auto is_aligned = [](const T* address) {
      return reinterpret_cast<std::uintptr_t>(address) % sizeof(Quad) == 0;
    };
    rows = first;
    in_quads = is_aligned(rows) && is_aligned(weight) && column_stride == 1 &&
               row_stride % 4 == 0 && shape.size % 4 == 0;
  }

  [[nodiscard]] int64_t tasks() const {
    return ceil_div(shape.batch, kRows) * ceil_div(shape.size, kUnits);
  }

  /// The task's first row and unit, and the member's own cell, if it has one.
  struct Share {
    int64_t top;
    int64_t left;
    int64_t row;
    int64_t unit;
    bool has_cell;
  };

  [[nodiscard]] PYNEEDLE_INLINE Share share(int64_t task, int member) const {
    const int64_t blocks = ceil_div(shape.batch, kRows);
    const int64_t top = task % blocks * kRows;
    const int64_t left = task / blocks * kUnits;
    const int64_t row = top + (member / kUnits);
    const int64_t unit = left + (member % kUnits);
    return {top, left, row, unit, member < kCells && row < shape.batch && unit < shape.size};
  }

  /// A member's slice. Rows and units past the end repeat the last ones, and are never used.
  PYNEEDLE_INLINE void add_slice(const Share& part, int member, Quad (&sums)[kRows]) const {
    const int64_t size = shape.size;
    const int slice = member / 2 % kSlices;
    const int64_t column = member / (2 * kSlices) * size;
    const int64_t unit = part.left + (member % 2 * 4);
    const T* const square = weight + (column * column_stride);
    const T* inputs[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int64_t row = smaller(part.top + i, shape.batch - 1);
      inputs[i] = rows + (IsBackward ? (row * kGates * size) + column : row * size);
    }
    if (in_quads) {
      const int64_t first = smaller(unit, size - 4);
#pragma unroll 2
      for (int64_t depth = slice * 4; depth < size; depth += kSlices * 4) {
        const T* const corner =
            square + (IsBackward ? (first * row_stride) + depth : (depth * row_stride) + first);
        Quad weights[4];
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          weights[k] = simd::load_aligned<T, 4>(corner + (k * row_stride));
        }
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          const Quad x = simd::load_aligned<T, 4>(inputs[i] + depth);
#pragma unroll
          for (int k = 0; k < 4; ++k) {
            const Quad across{weights[0][k], weights[1][k], weights[2][k], weights[3][k]};
            sums[i] += x[k] * (IsBackward ? across : weights[k]);
          }
        }
      }
      return;
    }
    const int64_t depth_stride = IsBackward ? column_stride : row_stride;
    const int64_t unit_stride = IsBackward ? row_stride : column_stride;
#pragma unroll 2
    for (int64_t depth = slice; depth < size; depth += kSlices) {
      Quad weights = 0;
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        weights[k] = square[(depth * depth_stride) + (smaller(unit + k, size - 1) * unit_stride)];
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) sums[i] += inputs[i][depth] * weights;
    }
  }

  /// Returns local memory that holds the products by gate, then by cell.
  PYNEEDLE_INLINE const T* multiply(const Team<kTeamSize>& team, const Share& part,
                                    T* local) const {
    const int member = team.member();
    Quad sums[kRows] = {};
    if (rows != nullptr) add_slice(part, member, sums);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      simd::store_aligned<T, 4>(local + (member * kPitch) + (i * 4), sums[i]);
    }
    team.barrier();
    T* const totals = local + (kTeamSize * kPitch);
    if (member < kGates * kCells) {
      const int gate = member / kCells;
      const int half = member / kSums % 2;
      const int sum = member % kSums;
      const T* const from = local + (((gate * 2 * kSlices) + half) * kPitch) + sum;
      Quad total = 0;
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) total[slice % 4] += from[slice * 2 * kPitch];
      totals[(gate * kCells) + (sum / 4 * kUnits) + (half * 4) + (sum % 4)] = simd::sum(total);
    }
    team.barrier();
    return totals;
  }
};

/// A member has one cell, in the first lane of the narrowest vector.
template <typename T>
using OneCell = Cell<T, 2>;

template <typename T>
struct ForwardStep : StepProduct<T, false> {
  using Product = StepProduct<T, false>;
  using Product::shape;

  T* gates;
  T* states;
  const T* projected;
  const T* first_hidden;
  const T* first_cell;
  int64_t step = 0;

  PYNEEDLE_INLINE void operator()(const Team<kTeamSize>& team, int64_t task, T* local) const {
    const auto part = this->share(task, team.member());
    const auto at = [&](int64_t time, int64_t parts = 1) {
      return shape.offset(time, part.row, parts) + part.unit;
    };
    const bool advances = part.has_cell && step < shape.steps;
    // These loads travel while the product runs.
    T inputs[kGates] = {};
    T state = 0;
    if (part.has_cell) state = step == 0 ? first_cell[at(0)] : states[at(shape.steps + 1)];
    if (advances) {
#pragma unroll
      for (int i = 0; i < kGates; ++i) inputs[i] = projected[at(step, kGates) + (i * shape.size)];
    }
    const T* const totals = this->multiply(team, part, local) + team.member();
    if (advances) {
      OneCell<T> cell;
      cell.saved[kGates] = state;
#pragma unroll
      for (int i = 0; i < kGates; ++i) {
        cell.saved[i] = OneCell<T>::activate(i, totals[i * Product::kCells] + inputs[i]);
      }
#pragma unroll
      for (int i = 0; i < kSaved; ++i) gates[at(step, kSaved) + (i * shape.size)] = cell.saved[i].x;
      state = cell.state().x;
      states[at(step + 1)] = cell.hidden().x;
    }
    if (part.has_cell) {
      states[at(shape.steps + 1)] = state;
      if (step == 0) states[at(0)] = first_hidden[at(0)];
    }
  }
};

/// Finds the gradient of the state after `done` steps, and takes it into the step before.
template <typename T>
struct BackwardStep : StepProduct<T, true> {
  using Product = StepProduct<T, true>;
  using Product::shape;

  const T* gates;
  const T* grad;
  T* for_projected;
  T* for_hidden;
  T* for_cell;
  int64_t done = 0;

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
      state = done == shape.steps ? grad[at(done + 1)] : for_cell[at(0)];
    }
    if (retreats) {
#pragma unroll
      for (int i = 0; i < kSaved; ++i) {
        cell.saved[i] = gates[at(done - 1, kSaved) + (i * shape.size)];
      }
    }
    const T* const totals = this->multiply(team, part, local) + team.member();
    if (!part.has_cell) return;
#pragma unroll
    for (int i = 0; i < kGates; ++i) hidden += totals[i * Product::kCells];
    if (retreats) {
      typename OneCell<T>::V for_sums[kGates];
      state = cell.retreat(hidden, state, for_sums).x;
#pragma unroll
      for (int i = 0; i < kGates; ++i) {
        for_projected[at(done - 1, kGates) + (i * shape.size)] = for_sums[i].x;
      }
    } else {
      for_hidden[at(0)] = hidden;
    }
    for_cell[at(0)] = state;
  }
};

template <typename T, typename Step>
void submit_step(const Submission& submission, const Step& body) {
  submission.for_each_team<T>(body.tasks(), Step::kLocalElements, body);
}

}  // namespace

void submit_lstm_on_gpu(const Submission& submission) {
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const auto operand = [&](int index) { return submission.data<T>(index); };
    ForwardStep<T> body{StepProduct<T, false>(submission),
                        operand(1),
                        operand(2),
                        operand(3),
                        operand(4),
                        operand(5)};
    // The first launch also copies the first states, so there is one even with no steps.
    for (; body.step < larger(body.shape.steps, 1); ++body.step) {
      body.take_rows(body.step == 0 ? body.first_hidden
                                    : body.states + body.shape.offset(body.step, 0));
      submit_step<T>(submission, body);
    }
  });
}

void submit_lstm_backward_on_gpu(const Submission& submission) {
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const auto operand = [&](int index) { return submission.data<T>(index); };
    BackwardStep<T> body{StepProduct<T, true>(submission),
                         operand(1),
                         operand(2),
                         operand(3),
                         operand(4),
                         operand(5)};
    for (body.done = body.shape.steps; body.done >= 0; --body.done) {
      if (body.done < body.shape.steps) {
        body.take_rows(body.for_projected + body.shape.offset(body.done, 0, kGates));
      }
      submit_step<T>(submission, body);
    }
  });
}

}  // namespace pyneedle::rnn
