#include "kernels/cross_entropy.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/exponential.hpp"
#include "kernels/common/indices.hpp"
#include "kernels/common/rows.hpp"
#include "kernels/elementwise.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

constexpr int64_t kTaskElements = 16384;
constexpr int64_t kSumBlock = 256;

struct Ignored {
  bool any;
  int64_t label;
};

/// Operands 0 to 2 of both directions.
template <typename T>
struct Rows {
  using V = simd::Vec<T>;
  static constexpr int kLanes = simd::kLanes<T>;

  const T* logits;
  IndexList<T> labels;
  T* statistics;
  int64_t count;
  int64_t classes;
  int64_t share;
  Ignored ignored;

  explicit Rows(const Submission& submission)
      : logits(submission.data<T>(0)),
        labels{submission.data<std::byte>(1), submission.array(1).dtype()},
        statistics(submission.data<T>(2)),
        count(submission.array(0).extent(0)),
        classes(submission.array(0).extent(1)),
        share(ceil_div(kTaskElements, classes + kLanes)),
        ignored(submission.params<Ignored>()) {}

  [[nodiscard]] int64_t tasks() const { return ceil_div(count, share); }
  [[nodiscard]] bool is_ignored(int64_t label) const {
    return ignored.any && label == ignored.label;
  }
  [[nodiscard]] bool is_class(int64_t label) const { return label >= 0 && label < classes; }

  /// Lanes past the last class are minus infinity.
  [[nodiscard]] PYNEEDLE_INLINE V load(int64_t row, int64_t column, int64_t lanes) const {
    return padded<T>(simd::load(logits + (row * classes) + column, lanes), lanes,
                     -simd::kInfinity<T>);
  }

  PYNEEDLE_INLINE void summarize(int64_t row) const {
    V largest = -simd::kInfinity<T>;
    for_each_vector<T>(0, classes, [&](int64_t i, int64_t lanes) {
      largest = simd::maximum(largest, load(row, i, lanes));
    });
    const T top =
        simd::fold<T, kLanes>(largest, [](auto a, auto b) { return simd::maximum(a, b); });
    statistics[2 * row] = top;
    statistics[(2 * row) + 1] = sycl::log(row_sum<T>(classes, [&](int64_t i, int64_t lanes) {
      return simd::bounded_exp<T, kLanes>(load(row, i, lanes) - top);
    }));
  }

  PYNEEDLE_INLINE void average(T* loss, IndexFault* fault) const {
    T total = 0;
    int64_t counted = 0;
    for (int64_t start = 0; start < count; start += kSumBlock) {
      T block = 0;
#pragma nounroll
      for (int64_t row = start; row < smaller(start + kSumBlock, count); ++row) {
        const int64_t label = labels[row];
        if (is_ignored(label)) continue;
        ++counted;
        if (is_class(label)) {
          block +=
              statistics[2 * row] - logits[(row * classes) + label] + statistics[(2 * row) + 1];
        } else {
          block = std::numeric_limits<T>::quiet_NaN();
          labels.report(fault, IndexFault::Kind::label, row, classes);
        }
      }
      total += block;
    }
    statistics[2 * count] = T(counted);
    *loss = total / T(counted);
  }

  PYNEEDLE_INLINE void gradient(int64_t row, T scale, T* to) const {
    const int64_t label = labels[row];
    const bool counts = is_class(label) && !is_ignored(label);
    const T top = statistics[2 * row];
    const T log_sum = statistics[(2 * row) + 1];
    T* const line = to + (row * classes);
    for_each_vector<T>(0, classes, [&](int64_t i, int64_t lanes) {
      const V softmax = simd::bounded_exp<T, kLanes>(load(row, i, lanes) - top - log_sum);
      simd::store(line + i, counts ? softmax * scale : V(0), lanes);
    });
    if (counts) line[label] -= scale;
  }
};

void submit_forward(const Submission& submission) {
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const Rows<T> rows(submission);
    T* loss = submission.data<T>(3);
    IndexFault* fault = submission.queue().fault();
    const auto run = [&](int64_t tasks, bool summarize, bool average) {
      submission.for_each_task(tasks, [=](int64_t task) {
        const int64_t end = summarize ? smaller((task + 1) * rows.share, rows.count) : 0;
        for (int64_t row = task * rows.share; row < end; ++row) rows.summarize(row);
        if (average) rows.average(loss, fault);
      });
    };
    const bool is_small = rows.tasks() <= 1;
    if (!is_small) run(rows.tasks(), true, false);
    run(1, is_small, true);
  });
}

void submit_backward(const Submission& submission) {
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const Rows<T> rows(submission);
    const T* grad = submission.data<T>(3);
    T* out = submission.data<T>(4);
    submission.for_each_task(rows.tasks(), [=](int64_t task) {
      const T scale = *grad / rows.statistics[2 * rows.count];
      const int64_t end = smaller((task + 1) * rows.share, rows.count);
      for (int64_t row = task * rows.share; row < end; ++row) rows.gradient(row, scale, out);
    });
  });
}

const Kernel kCrossEntropy{"cross_entropy", submit_forward};
const Kernel kCrossEntropyBackward{"cross_entropy_backward", submit_backward};

Launch record_for(const Kernel& kernel, const Array& logits, const Array& labels,
                  std::optional<int64_t> ignored) {
  if (logits.rank() != 2 || labels.shape() != logits.shape().first(1)) {
    fail("cross-entropy needs logits of shape (N, C) and labels of shape (N,), but got ",
         logits.shape(), " and ", labels.shape());
  }
  const DType dtype = float_dtype("cross-entropy", {&logits});
  return {.kernel = &kernel,
          .params = Params(Ignored{ignored.has_value(), ignored.value_or(0)}),
          .operands = {reads(contiguous(logits, dtype)),
                       reads(contiguous(labels, std::min(labels.dtype(), dtype)))}};
}

}  // namespace

CrossEntropyResult cross_entropy(const Array& logits, const Array& labels,
                                 std::optional<int64_t> ignored) {
  Launch record = record_for(kCrossEntropy, logits, labels, ignored);
  CrossEntropyResult result{
      Array::empty(logits.device(), {}, logits.dtype()),
      Array::empty(logits.device(), {(2 * labels.size()) + 1}, logits.dtype())};
  record.operands.insert(record.operands.end(), {writes(result.statistics), writes(result.loss)});
  launch(std::move(record));
  return result;
}

Array cross_entropy_backward(const Array& grad, const Array& logits, const Array& labels,
                             const Array& statistics, std::optional<int64_t> ignored) {
  Launch record = record_for(kCrossEntropyBackward, logits, labels, ignored);
  require_shape("the gradient of the loss", grad, {});
  require_shape("cross-entropy's statistics", statistics, {(2 * labels.size()) + 1});
  const DType dtype = logits.dtype();
  Array result = Array::empty(logits.device(), logits.shape(), dtype);
  record.operands.insert(record.operands.end(), {reads(contiguous(statistics, dtype)),
                                                 reads(as_dtype(grad, dtype)), writes(result)});
  launch(std::move(record));
  return result;
}

}  // namespace pyneedle
