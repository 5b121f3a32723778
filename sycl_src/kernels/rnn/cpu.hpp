#pragma once

// The LSTM's CPU schedule. The recurrent weight is packed once. Then each time step is one kernel,
// in which a task multiplies for a panel of hidden units and applies the cell to them while they
// are in cache. It leaves the next step's rows in scratch, in the form that the tile reads, and the
// cell states there unrounded. So the dtypes of the arrays never reach the product.

#include "kernels/gemm/cpu_panel.hpp"
#include "kernels/rnn/record.hpp"

namespace pyneedle::rnn {

inline constexpr int64_t kTaskRows = 48;

/// Where the parts of scratch start, in the tile's Words. The packed weight comes first.
struct CpuScratch {
  /// The Words of a row that a step multiplies, and the distance between two such rows.
  int64_t depth;
  int64_t pitch;
  /// The rows of an even step, and then of an odd one.
  int64_t rows;
  int64_t cells;
  std::size_t bytes;

  CpuScratch(Device& device, const LstmSettings& settings, bool is_backward) {
    const auto& [shape, factors] = settings;
    const int64_t units = round_up(shape.size, gemm::panel_columns(device, factors));
    depth = ceil_div((is_backward ? kGates : 1) * shape.size,
                     gemm::uses_pairs(device, factors) ? 2 : 1);
    // An odd number of cache lines, so that a tile's rows do not meet in one set of the cache.
    pitch = round_up(depth, 32) + 16;
    rows = units * (is_backward ? 1 : kGates) * depth;
    cells = rows + (2 * shape.batch * pitch);
    bytes = (cells + (shape.batch * shape.size)) * item_size(computed_in(factors));
  }
};

/// A task's rows of the batch and its hidden units.
struct Share {
  int64_t row;
  int64_t rows;
  int64_t unit;
  int64_t units;
};

/// What both directions share.
template <typename Tile>
struct Recurrence {
  using T = typename Tile::Sum;
  using Word = typename Tile::Word;
  using Packed = gemm::PackedPanel<Tile>;
  static constexpr int kLanes = Tile::kLanes;
  static constexpr int64_t kColumns = int64_t{2} * kLanes;
  using V = simd::Vec<T, kLanes>;
  static constexpr bool kIsMixed = std::is_same_v<T, float>;
  using Storage = std::conditional_t<kIsMixed, MixedStorage, PlainStorage<T>>;
  using Weight = std::conditional_t<kIsMixed, gemm::Mixed, T>;

  LstmShape shape;
  DType factors;
  gemm::Matrix<Weight> weight;
  typename Storage::Out gates;
  CpuScratch parts;
  Word* scratch;

  Recurrence(const Submission& submission, bool is_backward)
      : shape(submission.params<LstmSettings>().shape),
        factors(submission.params<LstmSettings>().factors),
        weight{gemm::source<Weight>(submission, kWeight, factors),
               submission.array(kWeight).stride(0), submission.array(kWeight).stride(1)},
        gates(Storage::at(submission, kSavedGates)),
        parts(submission.record().device(), {shape, factors}, is_backward),
        scratch(submission.scratch<Word>().data()) {}

  [[nodiscard]] PYNEEDLE_INLINE int64_t row_tasks() const {
    return ceil_div(shape.batch, kTaskRows);
  }
  [[nodiscard]] int64_t tasks() const { return row_tasks() * ceil_div(shape.size, kColumns); }

  [[nodiscard]] PYNEEDLE_INLINE Share share(int64_t task) const {
    const int64_t row = task % row_tasks() * kTaskRows;
    const int64_t unit = task / row_tasks() * kColumns;
    return {row, smaller(kTaskRows, shape.batch - row), unit, smaller(kColumns, shape.size - unit)};
  }

  /// A vector of one row's hidden units, of which `count` exist.
  struct Units {
    int64_t row;
    int64_t first;
    int64_t count;
    /// Its place in the task's sums.
    int64_t in_sums;

    /// These take the address of the row's first unit.
    template <typename Pointer>
    [[nodiscard]] PYNEEDLE_INLINE V load(Pointer from) const {
      return simd::load<T, kLanes>(from + first, count);
    }
    template <typename Pointer>
    PYNEEDLE_INLINE void store(Pointer to, V value) const {
      simd::store(to + first, value, count);
    }
  };

  template <typename Visit>
  static PYNEEDLE_INLINE void for_each_vector(const Share& part, const Visit& visit) {
#pragma nounroll
    for (int64_t row = 0; row < part.rows; ++row) {
#pragma nounroll
      for (int64_t i = 0; i < part.units; i += kLanes) {
        visit(Units{part.row + row, part.unit + i, part.units - i, (row * kColumns) + i});
      }
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE Word* row_of(int64_t step, int64_t row) const {
    return scratch + parts.rows + (((step % 2 * shape.batch) + row) * parts.pitch);
  }
  [[nodiscard]] PYNEEDLE_INLINE T* cells_of(int64_t row) const {
    return reinterpret_cast<T*>(scratch + parts.cells) + (row * shape.size);
  }

  /// Leaves values in the rows that `step` multiplies, from `column` on, rounded as factors are.
  PYNEEDLE_INLINE void pass_on(int64_t step, const Units& units, int64_t column, V value) const {
    Word* const row = row_of(step, units.row);
    if constexpr (Tile::kTerms > 1) {
      units.store(reinterpret_cast<BFloat16*>(row) + column, value);
    } else {
      if constexpr (kIsMixed) {
        if (factors == DType::bfloat16) value = gemm::round_factors<BFloat16, kLanes>(value);
        if (factors == DType::float16) value = gemm::round_factors<Float16, kLanes>(value);
      }
      units.store(row + column, value);
    }
  }

  /// The task's share of what was passed on to `step`.
  [[nodiscard]] PYNEEDLE_INLINE gemm::Matrix<Word> passed(const Share& part, int64_t step) const {
    return {row_of(step, part.row), parts.pitch, 1};
  }

  /// Leaves the product of the task's rows and `panel` in `sums`.
  static PYNEEDLE_INLINE void multiply(const Share& part, const gemm::Matrix<Word>& rows,
                                       const Packed& panel, T* sums) {
    multiply_deep(rows, panel, gemm::Target<T>{sums, kColumns, part.rows, panel.pitch(), false});
  }
};

template <typename Tile>
struct Forward : Recurrence<Tile> {
  using Base = Recurrence<Tile>;
  using Base::kColumns;
  using Base::kLanes;
  using Base::shape;
  using typename Base::Packed;
  using typename Base::Storage;
  using typename Base::T;
  using typename Base::Units;
  using typename Base::V;
  static constexpr int64_t kGateSums = kTaskRows * kColumns;

  typename Storage::Out states;
  typename Storage::In projected;
  typename Storage::In first_hidden;
  typename Storage::In first_cell;

  explicit Forward(const Submission& submission)
      : Base(submission, false),
        states(Storage::at(submission, kStates)),
        projected(Storage::at(submission, kProjected)),
        first_hidden(Storage::at(submission, kHidden)),
        first_cell(Storage::at(submission, kCell)) {}

  void submit(const Submission& submission) const {
    for (int64_t step = -1; step < shape.steps; ++step) {
      submission.for_each_task(this->tasks(), [body = *this, step](int64_t task) {
        if (step < 0) return body.start(body.share(task));
        body.advance(body.share(task), step);
      });
    }
  }

  [[nodiscard]] PYNEEDLE_INLINE Packed panel(const Share& part, int64_t gate) const {
    const int64_t first = (part.unit * kGates) + (gate * kColumns);
    return {this->scratch + (first * this->parts.depth), shape.size, part.units};
  }

  PYNEEDLE_INLINE void start(const Share& part) const {
#pragma nounroll
    for (int64_t gate = 0; gate < kGates && part.row == 0; ++gate) {
      panel(part, gate).pack(gemm::from(this->weight, 0, (gate * shape.size) + part.unit));
    }
    Base::for_each_vector(part, [&](const Units& units) PYNEEDLE_INLINE_LAMBDA {
      if (shape.size % Tile::kTerms != 0 && units.count <= kLanes &&
          units.first + units.count == shape.size) {
        // The last pair of a row has no second half.
        for (int64_t step = 0; step < 2; ++step) {
          this->pass_on(step, {units.row, shape.size, 1, 0}, 0, V(0));
        }
      }
      const int64_t at = shape.offset(0, units.row);
      reach(0, units, units.load(first_hidden + at), units.load(first_cell + at));
    });
  }

  /// Keeps the states from which `step` starts.
  PYNEEDLE_INLINE void reach(int64_t step, const Units& units, V hidden, V cell) const {
    this->pass_on(step, units, 0, hidden);
    units.store(this->cells_of(units.row), cell);
    units.store(states + shape.offset(step, units.row), hidden);
    if (step == shape.steps) units.store(states + shape.offset(step + 1, units.row), cell);
  }

  PYNEEDLE_INLINE void advance(const Share& part, int64_t step) const {
    const int64_t size = shape.size;
    alignas(64) T sums[kGates * kGateSums];
#pragma nounroll
    for (int64_t gate = 0; gate < kGates; ++gate) {
      this->multiply(part, this->passed(part, step), panel(part, gate), sums + (gate * kGateSums));
    }
    Base::for_each_vector(part, [&](const Units& units) PYNEEDLE_INLINE_LAMBDA {
      const auto inputs = projected + shape.offset(step, units.row, kGates);
      const auto saved = this->gates + shape.offset(step, units.row, kSaved);
      Cell<T, kLanes> cell;
#pragma unroll
      for (int64_t i = 0; i < kGates; ++i) {
        const V sum = simd::load<T, kLanes>(sums + (i * kGateSums) + units.in_sums) +
                      units.load(inputs + (i * size));
        cell.saved[i] = Cell<T, kLanes>::activate(i, sum);
      }
      cell.saved[kGates] = units.load(this->cells_of(units.row));
#pragma unroll
      for (int64_t i = 0; i < kSaved; ++i) units.store(saved + (i * size), cell.saved[i]);
      reach(step + 1, units, cell.hidden(), cell.state());
    });
  }
};

/// Walks back in time, and ends with the gradients of the first states.
template <typename Tile>
struct Backward : Recurrence<Tile> {
  using Base = Recurrence<Tile>;
  using Base::kColumns;
  using Base::kLanes;
  using Base::shape;
  using typename Base::Packed;
  using typename Base::Storage;
  using typename Base::T;
  using typename Base::Units;
  using typename Base::V;
  using typename Base::Word;

  typename Storage::In grad;
  typename Storage::Out for_projected;
  typename Storage::Out for_hidden;
  typename Storage::Out for_cell;

  explicit Backward(const Submission& submission)
      : Base(submission, true),
        grad(Storage::at(submission, kGrad)),
        for_projected(Storage::at(submission, kForProjected)),
        for_hidden(Storage::at(submission, kForHidden)),
        for_cell(Storage::at(submission, kForCell)) {}

  void submit(const Submission& submission) const {
    for (int64_t done = shape.steps; done >= 0; --done) {
      submission.for_each_task(this->tasks(), [body = *this, done](int64_t task) {
        body.retreat(body.share(task), done);
      });
    }
  }

  /// The gradient of `projected` has the factors' dtype, so the tile reads it in place unless it
  /// must be widened.
  [[nodiscard]] PYNEEDLE_INLINE bool widens() const {
    return Tile::kTerms == 1 &&
           (this->factors == DType::bfloat16 || this->factors == DType::float16);
  }

  [[nodiscard]] PYNEEDLE_INLINE gemm::Matrix<Word> rows_of(const Share& part, int64_t step) const {
    if (widens()) return this->passed(part, step);
    const auto first = for_projected + shape.offset(step, part.row, kGates);
    return {reinterpret_cast<const Word*>(gemm::address_of(first)), this->parts.depth, 1};
  }

  /// Finds the gradient of the state after `done` steps, and takes it into the step before.
  PYNEEDLE_INLINE void retreat(const Share& part, int64_t done) const {
    const int64_t size = shape.size;
    const bool is_last = done == shape.steps;
    const Packed panel{this->scratch + (part.unit * this->parts.depth), kGates * size, part.units};
    alignas(64) T sums[kTaskRows * kColumns];
    if (!is_last) {
      this->multiply(part, rows_of(part, done), panel, sums);
    } else if (part.row == 0) {
      panel.pack(gemm::from(gemm::transposed(this->weight), 0, part.unit));
    }
    Base::for_each_vector(part, [&](const Units& units) PYNEEDLE_INLINE_LAMBDA {
      const int64_t row = units.row;
      V hidden = units.load(grad + shape.offset(done, row));
      if (!is_last) hidden += simd::load<T, kLanes>(sums + units.in_sums);
      const V cell = is_last ? units.load(grad + shape.offset(done + 1, row))
                             : units.load(this->cells_of(row));
      if (done == 0) {
        units.store(for_hidden + shape.offset(0, row), hidden);
        units.store(for_cell + shape.offset(0, row), cell);
        return;
      }
      const auto saved = this->gates + shape.offset(done - 1, row, kSaved);
      Cell<T, kLanes> step;
#pragma unroll
      for (int64_t i = 0; i < kSaved; ++i) step.saved[i] = units.load(saved + (i * size));
      V for_sums[kGates];
      units.store(this->cells_of(row), step.retreat(hidden, cell, for_sums));
      const auto to = for_projected + shape.offset(done - 1, row, kGates);
#pragma unroll
      for (int64_t i = 0; i < kGates; ++i) {
        units.store(to + (i * size), for_sums[i]);
        if (widens()) this->pass_on(done - 1, units, i * size, for_sums[i]);
      }
    });
  }
};

}  // namespace pyneedle::rnn
