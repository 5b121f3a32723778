#include "kernels/gemm/cpu_unpacked.hpp"
#include "kernels/gemm/output.hpp"

namespace pyneedle::gemm::small {
namespace {

constexpr int kLanes = 8;
constexpr int kRows = 4;
constexpr int64_t kMaxDepth = 256;
constexpr int64_t kMaxPackedBytes = int64_t{128} << 10;
constexpr int64_t kTaskWork = int64_t{1} << 15;  // in multiply-adds of vectors
constexpr int64_t kBatchWork = 64;               // what finding a batch's operands is worth
/// Values of a Mixed operand that are widened at once.
constexpr int64_t kWidened = kRows * kMaxDepth;

using MixedBatch = MatmulProblem<Mixed>::Batch;

/// Whether its rows follow one another with no gap.
PYNEEDLE_INLINE bool is_dense(const Matrix<Mixed>& matrix, int64_t rows, int64_t columns) {
  return matrix.column_stride == 1 && (rows == 1 || matrix.row_stride == columns);
}

template <typename Factor>
struct Task {
  using T = Sum<Factor>;
  using V = simd::Vec<T, kLanes>;
  using Batch = typename MatmulProblem<T>::Batch;

  MatmulProblem<Factor> problem;
  Output<Factor> output;
  /// Rows are numbered through all the batches.
  int64_t all_rows;
  int64_t task_rows;
  /// Past the last element of each operand.
  Source<Factor> a_end;
  Source<Factor> b_end;
  /// Rows of a Mixed A that are widened at once.
  int64_t widened_rows;
  /// Not if the result is its own addend, since the next row has yet to read that.
  bool may_spill;

  /// B as rows of whole vectors, and where it came from.
  struct Prepared {
    Matrix<T> b;
    const std::byte* origin;
  };

  PYNEEDLE_INLINE void operator()(int64_t task, T* workspace) const {
    const int64_t rows = problem.first.rows;
    const int64_t end = smaller((task + 1) * task_rows, all_rows);
    Prepared prepared{};
#pragma nounroll
    for (int64_t index = task * task_rows / rows; index * rows < end; ++index) {
      const auto batch = problem.batch(index);
      if (prepared.origin != address_of(batch.b.data)) {
        prepared = {prepare_b(batch, workspace), address_of(batch.b.data)};
      }
      const int64_t start = larger((task * task_rows) - batch.first_row, 0);
      const int64_t stop = smaller(end - batch.first_row, rows);
      multiply_batch(batch, prepared.b, start, stop, end * batch.columns);
    }
  }

  PYNEEDLE_INLINE Matrix<T> prepare_b(const Batch& batch, T* workspace) const {
    const int64_t width = round_up(batch.columns, kLanes);
    const int64_t furthest = larger((batch.depth - 1) * batch.b.row_stride, 0);
    if (is_short_vector(batch) ||
        (batch.b.column_stride == 1 && batch.b.data + furthest + width <= b_end)) {
      return batch.b;
    }
    pack(batch.b, batch.depth, batch.columns, workspace);
    return {workspace, width, 1};
  }

  PYNEEDLE_INLINE Matrix<T> prepare_b(const MixedBatch& batch, T* workspace) const
    requires std::is_same_v<Factor, Mixed>
  {
    const int64_t count = batch.depth * batch.columns;
    const int64_t width = round_up(batch.columns, kLanes);
    if (is_dense(batch.b, batch.depth, batch.columns)) {
      copy_line<kLanes>(batch.b.data, b_end, count, workspace);
      // The lanes past the last row are dropped, but must not be slow subnormals.
      simd::store(workspace + count, V(0));
      return {workspace, batch.columns, 1};
    }
    if (count <= kWidened && is_dense(transposed(batch.b), batch.columns, batch.depth)) {
      alignas(64) T widened[kWidened + kLanes];
      copy_line<kLanes>(batch.b.data, b_end, count, widened);
      pack(Matrix<T>{widened, 1, batch.depth}, batch.depth, batch.columns, workspace);
    } else {
      batch.b.template pack_panel<kLanes>({0, batch.depth, 0, batch.columns}, workspace);
    }
    return {workspace, width, 1};
  }

  PYNEEDLE_INLINE void multiply_batch(Batch batch, const Matrix<T>& b, int64_t start, int64_t stop,
                                      int64_t limit) const {
    batch.b = b;
    if (is_short_vector(batch)) return multiply_by_short_vector(batch, start, stop);
#pragma nounroll
    for (int64_t row = start; row < stop; row += kRows) {
      multiply_rows(batch, row, smaller(kRows, stop - row), limit);
    }
  }

  /// Widens A a few rows at a time, in one run if they are dense.
  PYNEEDLE_INLINE void multiply_batch(const MixedBatch& batch, const Matrix<T>& b, int64_t start,
                                      int64_t stop, int64_t limit) const
    requires std::is_same_v<Factor, Mixed>
  {
    alignas(64) T widened[kWidened + kLanes];
    const int64_t depth = batch.depth;
#pragma nounroll
    for (int64_t row = start; row < stop; row += widened_rows) {
      const int64_t rows = smaller(widened_rows, stop - row);
      const Matrix<Mixed> source = from(batch.a, row, 0);
      const bool by_columns = source.row_stride == 1 && source.column_stride != 1;
      const Matrix<Mixed> lines = by_columns ? transposed(source) : source;
      const Block block = by_columns ? Block{0, depth, 0, rows} : Block{0, rows, 0, depth};
      const bool is_one_run = is_dense(lines, block.rows, block.columns);
#pragma nounroll
      for (int64_t line = 0; line < (is_one_run ? 1 : block.rows); ++line) {
        widen_line(from(lines, line, 0), is_one_run ? rows * depth : block.columns,
                   widened + (line * block.columns));
      }
      const Matrix<T> a = by_columns ? Matrix<T>{widened, 1, rows} : Matrix<T>{widened, depth, 1};
      multiply_batch(Batch{a, b, rows, depth, batch.columns, batch.first_row + row}, b, 0, rows,
                     limit);
    }
  }

  PYNEEDLE_INLINE void widen_line(const Matrix<Factor>& line, int64_t count, T* to) const {
    if (line.column_stride == 1) return copy_line<kLanes>(line.data, a_end, count, to);
#pragma nounroll
    for (int64_t i = 0; i < count; ++i) to[i] = *line.at(0, i);
  }

  static PYNEEDLE_INLINE bool is_short_vector(const Batch& batch) {
    return batch.columns == 1 && batch.depth <= kRows;
  }

  /// A tile would use one lane of eight, and take longer to set up than this takes.
  PYNEEDLE_INLINE void multiply_by_short_vector(const Batch& batch, int64_t row,
                                                int64_t stop) const {
    T factors[kRows];
#pragma unroll
    for (int k = 0; k < kRows; ++k) factors[k] = *batch.b.at(smaller(k, batch.depth - 1), 0);
#pragma nounroll
    for (; row < stop; ++row) {
      T sum = 0;
#pragma unroll
      for (int k = 0; k < kRows; ++k) {
        if (k < batch.depth) sum += *batch.a.at(row, k) * factors[k];
      }
      output.store_one(sum, batch.first_row + row, 0);
    }
  }

  static PYNEEDLE_INLINE void pack(const Matrix<T>& b, int64_t depth, int64_t columns, T* to) {
    if (depth >= 8) return b.template pack_panel<kLanes>({0, depth, 0, columns}, to);
    const int64_t width = round_up(columns, kLanes);
#pragma nounroll
    for (int64_t k = 0; k < depth; ++k, to += width) {
      simd::store(to + width - kLanes, V(0));
#pragma nounroll
      for (int64_t j = 0; j < columns; ++j) to[j] = *b.at(k, j);
    }
  }

  /// A row's last vector is stored whole, and so spills into the next row, unless that is past
  /// `limit`. It goes first, so that the next row overwrites the spill.
  PYNEEDLE_INLINE void multiply_rows(const Batch& batch, int64_t row, int64_t rows,
                                     int64_t limit) const {
    constexpr int kWide = 2 * kLanes;
    const int64_t whole = batch.columns / kWide * kWide;
    if (batch.columns - whole > kLanes) {
      multiply_tile<2>(batch, row, rows, whole, limit);
    } else if (batch.columns > whole) {
      multiply_tile<1>(batch, row, rows, whole, limit);
    }
#pragma nounroll
    for (int64_t j = 0; j < whole; j += kWide) multiply_tile<2>(batch, row, rows, j, limit);
  }

  template <int Vectors>
  PYNEEDLE_INLINE void multiply_tile(const Batch& batch, int64_t row, int64_t rows, int64_t column,
                                     int64_t limit) const {
    constexpr int kWidth = Vectors * kLanes;
    using Line = simd::Vec<T, kWidth>;
    Line sums[kRows] = {};
    const T* a[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) a[r] = batch.a.at(row + smaller(r, rows - 1), 0);
    const T* b = batch.b.data + column;
#pragma nounroll
    for (int64_t k = 0, at = 0; k < batch.depth; ++k, at += batch.a.column_stride) {
      const Line line = simd::load<T, kWidth>(b + (k * batch.b.row_stride));
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[r] += a[r][at] * line;
    }
    const int64_t count = batch.columns - column;
    const Line bias =
        output.bias == nullptr ? Line(0) : simd::load<T, kWidth>(output.bias + column, count);
    int64_t place = batch.row_offset(row) + column;
#pragma unroll
    for (int r = 0; r < kRows; ++r, place += batch.columns) {
      if (r >= rows) break;
      Line value = sums[r] + bias;
      if (output.addend != nullptr) {
        value += simd::load<T, kWidth>(output.addend + place, limit - place);
      }
      if (output.relu) value = simd::relu(value);
      simd::store(output.data + place, value,
                  may_spill && place + kWidth <= limit ? kWidth : count);
    }
  }
};

}  // namespace

bool suits(const DeviceInfo& device, const Shape& shape, const Array& a, const Array& b) {
  const int64_t room = smaller(static_cast<int64_t>(device.local_memory_bytes), kMaxPackedBytes);
  if (shape.depth > kMaxDepth || shape.depth == 0 ||
      shape.depth * round_up(shape.columns, kLanes) * item_size(computed_in(b.dtype())) >= room) {
    return false;
  }
  const bool has_long_dots = shape.depth >= 32 && a.stride(-1) == 1 && b.stride(-2) == 1;
  if (has_long_dots && smaller(shape.rows, shape.columns) <= 2) return false;
  if (shape.columns == 1 && shape.rows >= 16 && a.stride(-2) == 1) return false;
  return shape.columns <= 2 * kLanes || shape.depth <= 8 ||
         shape.rows * shape.columns * shape.depth <= (int64_t{1} << 15);
}

template <typename T>
void submit(const Submission& submission, const Shape& shape, const MatmulProblem<T>& problem) {
  const Array& b = submission.array(2);
  const int64_t width = round_up(shape.columns, kLanes);
  const int64_t all_rows = shape.batches * shape.rows;
  const int64_t row_work = ((shape.depth + 4) * width / kLanes) + (kBatchWork / shape.rows);
  // Each task may have to pack B, which takes as long as a few dozen rows.
  const int64_t task_rows =
      round_up(larger(kTaskWork / row_work, b.stride(-1) == 1 ? 1 : 128), kRows);
  const auto end_of = [&](int operand) {
    const Array& array = submission.array(operand);
    return source<T>(submission, operand, shape.factors) +
           (reach_of(array.shape(), array.strides()).last + 1);
  };
  submission.for_each_task_with_workspace<Sum<T>>(
      ceil_div(all_rows, task_rows),
      (shape.depth * width) + (std::is_same_v<T, Mixed> ? kLanes : 0),
      Task<T>{problem, Output<T>::of(submission), all_rows, task_rows, end_of(1), end_of(2),
              kWidened / shape.depth / kRows * kRows, submission.record().epilogue.addend != 0});
}

template void submit(const Submission&, const Shape&, const MatmulProblem<float>&);
template void submit(const Submission&, const Shape&, const MatmulProblem<double>&);
template void submit(const Submission&, const Shape&, const MatmulProblem<Mixed>&);

}  // namespace pyneedle::gemm::small
