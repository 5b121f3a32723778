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

template <typename T>
struct Task {
  using V = simd::Vec<T, kLanes>;
  using Batch = typename MatmulProblem<T>::Batch;

  MatmulProblem<T> problem;
  Output<T> output;
  /// Rows are numbered through all the batches.
  int64_t all_rows;
  int64_t task_rows;
  /// Past the last element of B.
  const T* b_end;

  PYNEEDLE_INLINE void operator()(int64_t task, T* workspace) const {
    const int64_t rows = problem.first.rows;
    const int64_t end = smaller((task + 1) * task_rows, all_rows);
    const int64_t columns = problem.first.columns;
    const int64_t width = round_up(columns, kLanes);
    const T* packed = nullptr;
#pragma nounroll
    for (int64_t index = task * task_rows / rows; index * rows < end; ++index) {
      Batch batch = problem.batch(index);
      const int64_t start = larger((task * task_rows) - batch.first_row, 0);
      const int64_t stop = smaller(end - batch.first_row, rows);
      if (columns == 1 && batch.depth <= kRows) {
        multiply_by_short_vector(batch, start, stop);
        continue;
      }
      const int64_t furthest = larger((batch.depth - 1) * batch.b.row_stride, 0);
      if (batch.b.column_stride != 1 || batch.b.data + furthest + width > b_end) {
        if (packed != batch.b.data) pack(batch, workspace, width);
        packed = batch.b.data;
        batch.b = {workspace, width, 1};
      }
#pragma nounroll
      for (int64_t row = start; row < stop; row += kRows) {
        multiply_rows(batch, row, smaller(kRows, stop - row), end * columns);
      }
    }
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

  static PYNEEDLE_INLINE void pack(const Batch& batch, T* to, int64_t width) {
    if (batch.depth >= 8) {
      return batch.b.template pack_panel<kLanes>({0, batch.depth, 0, batch.columns}, to);
    }
#pragma nounroll
    for (int64_t k = 0; k < batch.depth; ++k, to += width) {
      simd::store(to + width - kLanes, V(0));
#pragma nounroll
      for (int64_t j = 0; j < batch.columns; ++j) to[j] = *batch.b.at(k, j);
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
      simd::store(output.data + place, value, place + kWidth <= limit ? kWidth : count);
    }
  }
};

}  // namespace

bool suits(const DeviceInfo& device, const Shape& shape, const Array& a, const Array& b) {
  const int64_t room = smaller(static_cast<int64_t>(device.local_memory_bytes), kMaxPackedBytes);
  if (shape.depth > kMaxDepth || shape.depth == 0 ||
      shape.depth * round_up(shape.columns, kLanes) * item_size(b.dtype()) > room) {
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
  const T* b_end = submission.data<T>(2) + reach_of(b.shape(), b.strides()).last + 1;
  submission.for_each_task_with_workspace<T>(
      ceil_div(all_rows, task_rows), shape.depth * width,
      Task<T>{problem, Output<T>::of(submission), all_rows, task_rows, b_end});
}

template void submit(const Submission&, const Shape&, const MatmulProblem<float>&);
template void submit(const Submission&, const Shape&, const MatmulProblem<double>&);

}  // namespace pyneedle::gemm::small
