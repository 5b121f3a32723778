// The result has a few `lines`, each as long as one side of the large operand. Whether they are its
// rows or its columns matters only where it is stored.

#include "kernels/common/long_sum.hpp"
#include "kernels/gemm/cpu.hpp"
#include "kernels/gemm/cpu_unpacked.hpp"

namespace pyneedle::gemm::thin {
namespace {

constexpr int64_t kMaxLines = 8;
constexpr int kGroup = 4;  // lines in registers at once
/// The sums of a task, and the copy of the small operand. Each must fit L1 with room to spare.
constexpr int64_t kTaskSums = 2048;
constexpr int64_t kCopyElements = 4096;
constexpr int64_t kMaxPlainTerms = 512;
constexpr int64_t kTaskElements = int64_t{1} << 16;
constexpr int64_t kMaxSplits = 64;
constexpr int64_t kStreams = 8;

struct Plan {
  /// Whether the lines are the result's rows, so that B is the large operand.
  bool of_rows;
  /// Whether the large operand is contiguous along the depth. If not, it is along its length.
  bool takes_dots;
  bool is_possible;
  int64_t lines;
  int64_t length;
  int64_t task_length = 0;
  int64_t length_tasks = 0;
  int64_t task_batches = 0;
  int64_t splits = 0;

  Plan(const Shape& shape, const Array& a, const Array& b)
      : of_rows(shape.rows < shape.columns || (shape.rows == shape.columns && b.stride(-2) == 1) ||
                (shape.rows == shape.columns && b.stride(-1) == 1 && shape.columns > 1)),
        lines(of_rows ? shape.rows : shape.columns),
        length(of_rows ? shape.columns : shape.rows) {
    const int64_t along_depth = of_rows ? b.stride(-2) : a.stride(-1);
    const int64_t along_length = of_rows ? b.stride(-1) : a.stride(-2);
    takes_dots = along_depth == 1 && (along_length != 1 || shape.depth > length);
    is_possible = lines <= kMaxLines && (takes_dots || along_length == 1) && shape.depth > 0;
  }

  void cut(const DeviceInfo& device, const Shape& shape, int64_t max_splits) {
    const int64_t elements = shape.batches * length * shape.depth;
    const int64_t wanted =
        std::clamp<int64_t>(elements / kTaskElements, 1, 4 * device.compute_units);
    // Without dots, a short piece of each row would starve the prefetcher.
    const int64_t least = takes_dots ? 16 : 512;
    const int64_t share = larger(ceil_div(length, ceil_div(wanted, shape.batches)), least);
    task_length = even_piece(length, smaller(share, kTaskSums / lines), 16);
    length_tasks = ceil_div(length, task_length);
    task_batches = length_tasks > 1 ? 1 : larger(kTaskElements / (length * shape.depth), 1);
    const int64_t tasks = ceil_div(shape.batches, task_batches) * length_tasks;
    splits = tasks >= device.compute_units ? 1 : ceil_div(wanted, tasks);
    splits = larger(smaller(smaller(splits, shape.depth / 64), smaller(max_splits, kMaxSplits)), 1);
  }
};

template <typename From>
PYNEEDLE_INLINE const void* first_byte(From pointer) {
  if constexpr (std::is_pointer_v<From>) {
    return pointer;
  } else {
    return pointer.data;
  }
}

/// A part of the large operand, behind a pointer whose loads take no branch.
template <typename From>
struct Large {
  From data;
  int64_t row_stride;
  int64_t column_stride;
  /// Elements from `data` to the end of the whole operand.
  int64_t room;

  [[nodiscard]] PYNEEDLE_INLINE int64_t offset(int64_t row, int64_t column) const {
    return (row * row_stride) + (column * column_stride);
  }
};

template <typename Factor>
struct Task {
  using T = Sum<Factor>;
  using V = simd::Vec<T>;
  static constexpr int kLanes = simd::kLanes<T>;
  static constexpr bool kIsMixed = std::is_same_v<Factor, Mixed>;

  MatmulProblem<Factor> problem;
  Plan plan;
  int64_t batches;
  Output<Factor> output;
  /// The results of the splits. The first goes to the output, unless that might round it.
  T* partials;
  /// Past the last element of the large operand.
  Source<Factor> large_end;

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    const int64_t first = task % plan.length_tasks * plan.task_length;
    task /= plan.length_tasks;
    const int64_t split = task % plan.splits;
    const int64_t batch = task / plan.splits * plan.task_batches;
    const int64_t share = ceil_div(problem.first.depth, plan.splits);
    const Block part{first, smaller(plan.task_length, plan.length - first), split * share,
                     smaller(share, problem.first.depth - (split * share))};
    const int64_t size = batches * plan.lines * plan.length;
    const int64_t partial = kIsMixed && plan.splits > 1 ? split : split - 1;
    const auto target = partial < 0 ? output : Output<Factor>::to_sums(partials + (partial * size));
#pragma nounroll
    for (int64_t i = batch; i < smaller(batch + plan.task_batches, batches); ++i) {
      multiply(problem.batch(i), part, target);
    }
  }

  /// `part` is of the large operand, which has a row for each place on a line.
  PYNEEDLE_INLINE void multiply(const typename MatmulProblem<Factor>::Batch& batch,
                                const Block& part, const Output<Factor>& target) const {
    const Matrix<Factor> b = transposed(batch.b);
    const Matrix<Factor> large = plan.of_rows ? b : batch.a;
    const Matrix<Factor> few = plan.of_rows ? batch.a : b;
    const int64_t pitch = round_up(part.rows, kLanes);
    alignas(64) T recent[kTaskSums];
    alignas(64) T totals[kTaskSums];
#pragma nounroll
    for (int64_t i = 0; i < plan.lines * pitch; i += kLanes) {
      simd::store(recent + i, V(0));
      simd::store(totals + i, V(0));
    }
    const int64_t step = plan.takes_dots ? kCopyElements / kGroup : kMaxPlainTerms;
#pragma nounroll
    for (int64_t k = part.column; k < part.column + part.columns; k += step) {
      const Block block{0, part.rows, 0, smaller(step, part.column + part.columns - k)};
#pragma nounroll
      for (int64_t line = 0; line < plan.lines; line += kGroup) {
        add_block(from(large, part.row, k), from(few, line, k), smaller(kGroup, plan.lines - line),
                  block, recent + (line * pitch), pitch);
      }
#pragma nounroll
      for (int64_t i = 0; i < plan.lines * pitch; i += kLanes) {
        V total = simd::load(totals + i);
        V error = simd::load(recent + i);
        settle(total, error);
        simd::store(totals + i, total);
        simd::store(recent + i, error);
      }
    }
#pragma nounroll
    for (int64_t line = 0; line < plan.lines; ++line) {
      const T* sums = totals + (line * pitch);
      if (plan.of_rows) {
        target.template store_row<kLanes>(sums, batch.row_offset(line) + part.row, part.row,
                                          part.rows);
        continue;
      }
#pragma nounroll
      for (int64_t i = 0; i < part.rows; ++i) {
        target.store_one(sums[i], batch.row_offset(part.row + i) + line, line);
      }
    }
  }

  PYNEEDLE_INLINE void add_block(const Matrix<Factor>& large, const Matrix<Factor>& few,
                                 int64_t lines, const Block& block, T* sums, int64_t pitch) const {
    alignas(64) T copy[kCopyElements];
    const Matrix<T> plain = as_plain(few, {0, lines, 0, block.columns}, copy);
    visit(large.data, [&]<typename From>(From data) PYNEEDLE_INLINE_LAMBDA {
      add_products(Large<From>{data, large.row_stride, large.column_stride, large_end - large.data},
                   plain, lines, block, sums, pitch);
    });
  }

  /// The small operand, copied if it must be converted, or made contiguous for dots.
  PYNEEDLE_INLINE Matrix<T> as_plain(const Matrix<Factor>& few, const Block& block, T* copy) const {
    if constexpr (!kIsMixed) {
      if (!plan.takes_dots || few.column_stride == 1) return few;
    }
    few.template copy<kLanes>(block, copy, kCopyElements / kGroup);
    return {copy, kCopyElements / kGroup, 1};
  }

  template <typename From>
  PYNEEDLE_INLINE void add_products(const Large<From>& large, const Matrix<T>& few, int64_t lines,
                                    const Block& block, T* sums, int64_t pitch) const {
    if (!plan.takes_dots) {
      if (lines == 1) return add_multiples<1>(large, few, lines, block, sums, pitch);
      return add_multiples<kGroup>(large, few, lines, block, sums, pitch);
    }
    if (lines == 1 && block.rows > 1)
      return add_dots<1, kGroup>(large, few, lines, block, sums, pitch);
    if (lines == 1) return add_dot(large.data, few.data, block.columns, *sums);
    add_dots<kGroup, 1>(large, few, lines, block, sums, pitch);
  }

  template <typename From>
  static PYNEEDLE_INLINE void add_dot(From left, const T* right, int64_t depth, T& sum) {
    V dots[kGroup] = {};
    int64_t k = 0;
#pragma nounroll
    while (k + (kGroup * kLanes) <= depth) {
#pragma unroll
      for (V& dot : dots) {
        dot += simd::load(left + k) * simd::load(right + k);
        k += kLanes;
      }
    }
#pragma nounroll
    for (; k + kLanes <= depth; k += kLanes)
      dots[0] += simd::load(left + k) * simd::load(right + k);
    T dot = simd::sum((dots[0] + dots[1]) + (dots[2] + dots[3]));
#pragma nounroll
    for (; k < depth; ++k) dot += left[k] * right[k];
    sum += dot;
  }

  /// Lines and places past the last repeat it, and are dropped.
  template <int Lines, int Places, typename From>
  static PYNEEDLE_INLINE void add_dots(const Large<From>& large, const Matrix<T>& few,
                                       int64_t lines, const Block& block, T* sums, int64_t pitch) {
    const int64_t whole = block.columns / kLanes * kLanes;
#pragma nounroll
    for (int64_t place = 0; place < block.rows; place += Places) {
      const T* left[Lines * Places];
      From right[Lines * Places];
      V dots[Lines * Places] = {};
#pragma unroll
      for (int i = 0; i < Lines * Places; ++i) {
        left[i] = few.at(Lines == 1 ? 0 : smaller(i, lines - 1), 0);
        right[i] =
            large.data + large.offset(Places == 1 ? place : smaller(place + i, block.rows - 1), 0);
      }
#pragma nounroll
      for (int64_t k = 0; k < whole; k += kLanes) {
#pragma unroll
        for (int i = 0; i < Lines * Places; ++i) {
          dots[i] += simd::load(left[i] + k) * simd::load(right[i] + k);
        }
      }
#pragma unroll
      for (int i = 0; i < Lines * Places; ++i) {
        if (Places == 1 ? i >= lines : place + i >= block.rows) break;
        T dot = simd::sum(dots[i]);
#pragma nounroll
        for (int64_t k = whole; k < block.columns; ++k) dot += left[i][k] * right[i][k];
        sums[place + (Places == 1 ? i * pitch : i)] += dot;
      }
    }
  }

  /// Adds multiples of a few of the large operand's runs at a time, as each is a stream to
  /// prefetch.
  template <int Lines, typename From>
  static PYNEEDLE_INLINE void add_multiples(const Large<From>& large, const Matrix<T>& few,
                                            int64_t lines, const Block& block, T* sums,
                                            int64_t pitch) {
    const int64_t streams = block.rows <= kLanes ? block.columns : kStreams;
    const T* factors[Lines];
#pragma unroll
    for (int i = 0; i < Lines; ++i) factors[i] = few.at(smaller(i, lines - 1), 0);
#pragma nounroll
    for (int64_t top = 0; top < block.columns; top += streams) {
      const int64_t bottom = smaller(top + streams, block.columns);
      int64_t place = 0;
      if (bottom - top == kStreams) {
        place = block.rows / kLanes * kLanes;
        add_streams<Lines>(large.data + large.offset(0, top), large.column_stride,
                           from(few, 0, top), lines, place, sums, pitch);
      }
#pragma nounroll
      for (; place < block.rows; place += kLanes) {
        V parts[Lines] = {};
        From run = large.data + large.offset(place, top);
        const int64_t furthest = larger(large.offset(place, top), large.offset(place, bottom - 1));
        const int64_t count = large.room - furthest;
#pragma nounroll
        for (int64_t k = top; k < bottom; ++k, run += large.column_stride) {
          const V values = simd::load(run, count);
#pragma unroll
          for (int i = 0; i < Lines; ++i) parts[i] += factors[i][k * few.column_stride] * values;
        }
        add_parts(parts, lines, sums + place, pitch);
      }
    }
  }

  /// The same for kStreams runs of whole vectors. The next ones are asked for on the way, since
  /// runs are too short for the hardware to foresee.
  template <int Lines, typename From>
  static PYNEEDLE_INLINE void add_streams(From first, int64_t stride, const Matrix<T>& few,
                                          int64_t lines, int64_t length, T* sums, int64_t pitch) {
    // With several lines, unrolling would spill AVX2's registers.
    constexpr int kUnrolled = Lines == 1 ? kStreams : 1;
    T factors[Lines][kStreams];
#pragma unroll
    for (int i = 0; i < Lines * kStreams; ++i) {
      factors[i / kStreams][i % kStreams] = *few.at(smaller(i / kStreams, lines - 1), i % kStreams);
    }
#pragma nounroll
    for (int64_t place = 0; place < length; place += kLanes, first += kLanes) {
      V parts[Lines] = {};
#pragma unroll kUnrolled
      for (int k = 0; k < kStreams; ++k) {
        prefetch<Cache::l2>(first_byte(first + ((kStreams + k) * stride)));
        const V values = simd::load(first + (k * stride));
#pragma unroll
        for (int i = 0; i < Lines; ++i) parts[i] += factors[i][k] * values;
      }
      add_parts(parts, lines, sums + place, pitch);
    }
  }

  template <int Lines>
  static PYNEEDLE_INLINE void add_parts(const V (&parts)[Lines], int64_t lines, T* sums,
                                        int64_t pitch) {
#pragma unroll
    for (int i = 0; i < Lines; ++i, sums += pitch) {
      if (i < lines) simd::store(sums, simd::load(sums) + parts[i]);
    }
  }
};

}  // namespace

bool suits(const Shape& shape, const Array& a, const Array& b) {
  return Plan(shape, a, b).is_possible;
}

Scratch scratch_for(const DeviceInfo& device, DType dtype, const Shape& shape, const Array& a,
                    const Array& b) {
  Plan plan(shape, a, b);
  plan.cut(device, shape, shape.may_split ? kMaxSplits : 1);
  if (plan.splits == 1) return {};
  const int64_t partials = plan.splits - (is_narrow(dtype) || is_narrow(shape.factors) ? 0 : 1);
  return {0, static_cast<std::size_t>(partials * shape.result_bytes(computed_in(dtype)))};
}

template <typename T>
void submit(const Submission& submission, const Shape& shape, const MatmulProblem<T>& problem) {
  const std::span partials = submission.scratch<Sum<T>>();
  const int64_t size = submission.array(0).size();
  Plan plan(shape, submission.array(1), submission.array(2));
  plan.cut(submission.info(), shape,
           (Task<T>::kIsMixed ? 0 : 1) + room_for_partials(submission, shape, partials));
  const int large = plan.of_rows ? 2 : 1;
  const Reach reach = reach_of(submission.array(large).shape(), submission.array(large).strides());
  const auto output = Output<T>::of(submission);
  submission.for_each_task(
      ceil_div(shape.batches, plan.task_batches) * plan.splits * plan.length_tasks,
      Task<T>{problem, plan, shape.batches, output, partials.data(),
              source<T>(submission, large, shape.factors) + (reach.last + 1)});
  if (plan.splits == 1) return;
  if constexpr (Task<T>::kIsMixed) {
    submit_partial_sums(submission, output, partials.data(), plan.splits, size);
  } else {
    submit_partial_sums(submission, output.data, partials.data(), plan.splits - 1, size);
  }
}

template void submit(const Submission&, const Shape&, const MatmulProblem<float>&);
template void submit(const Submission&, const Shape&, const MatmulProblem<double>&);
template void submit(const Submission&, const Shape&, const MatmulProblem<Mixed>&);

}  // namespace pyneedle::gemm::thin
