#include "kernels/batch_norm.hpp"

#include "kernels/common/columns.hpp"
#include "kernels/common/dispatch.hpp"
#include "kernels/elementwise.hpp"

namespace pyneedle {
namespace {

struct BatchNormParams {
  ColumnSplit split;
  BatchNormOptions options;
};

/// What both directions read. They are operands 0 to 3 of each.
template <typename T>
struct Normalization {
  using V = simd::Vec<T>;

  const T* x;
  const T* weight;
  const T* bias;
  T* statistics;
  int64_t row_count;
  int64_t columns;
  bool training;
  bool relu;

  Normalization(const Submission& submission, const BatchNormParams& params)
      : x(submission.data<T>(0)),
        weight(submission.data<T>(1)),
        bias(submission.data<T>(2)),
        statistics(submission.data<T>(3)),
        row_count(params.split.rows),
        columns(params.split.columns),
        training(params.options.training),
        relu(params.options.relu) {}

  struct Channels {
    V mean;
    V inverse_deviation;
    V scale;
    V shift;

    /// An explicit fma, so that backward finds the very sign that forward did.
    [[nodiscard]] PYNEEDLE_INLINE V output(V centred) const {
      return simd::map([](auto a, auto b, auto c) { return sycl::fma(a, b, c); }, centred, scale,
                       shift);
    }
  };

  [[nodiscard]] PYNEEDLE_INLINE Channels channels(int64_t column, int64_t lanes) const {
    const V inverse_deviation = simd::load(statistics + columns + column, lanes);
    return {simd::load(statistics + column, lanes), inverse_deviation,
            inverse_deviation * simd::load(weight + column, lanes),
            simd::load(bias + column, lanes)};
  }

  /// Calls `visit(offset)` for one column of a block of rows.
  template <typename Visit>
  PYNEEDLE_INLINE void down(int64_t row, int64_t rows, int64_t column, const Visit& visit) const {
#pragma nounroll
    for (int64_t i = row; i < row + rows; ++i) visit((i * columns) + column);
  }
};

/// Its sums are the mean and the squared distances from it, which never cancel.
template <typename T>
struct Forward {
  using V = simd::Vec<T>;

  Normalization<T> in;
  T* running_mean;
  T* running_variance;
  T* out;
  T momentum;
  T eps;

  [[nodiscard]] PYNEEDLE_INLINE ColumnSums<T> summarize(int64_t row, int64_t rows, int64_t column,
                                                        int64_t lanes) const {
    ColumnSums<T> sums;
    in.down(row, rows, column, [&](int64_t at) { sums.first += simd::load(in.x + at, lanes); });
    sums.first /= simd::from_count<T>(rows);
    in.down(row, rows, column, [&](int64_t at) {
      const V centred = simd::load(in.x + at, lanes) - sums.first;
      sums.second += centred * centred;
    });
    return sums;
  }

  static PYNEEDLE_INLINE ColumnSums<T> merge(ColumnSums<T> a, int64_t a_rows, ColumnSums<T> b,
                                             int64_t b_rows) {
    const V gap = b.first - a.first;
    const T earlier = simd::from_count<T>(a_rows);
    const T share = simd::from_count<T>(b_rows) / simd::from_count<T>(a_rows + b_rows);
    return {a.first + (gap * share), a.second + b.second + (gap * (gap * (earlier * share)))};
  }

  PYNEEDLE_INLINE void finish(int64_t column, int64_t lanes, ColumnSums<T> sums) const {
    V mean = simd::load(running_mean + column, lanes);
    V variance = simd::load(running_variance + column, lanes);
    if (in.training && in.row_count > 0) {
      const V batch_variance = sums.second / simd::from_count<T>(in.row_count);
      simd::store(running_mean + column, (mean * (1 - momentum)) + (sums.first * momentum), lanes);
      simd::store(running_variance + column,
                  (variance * (1 - momentum)) + (batch_variance * momentum), lanes);
      mean = sums.first;
      variance = batch_variance;
    }
    simd::store(in.statistics + column, mean, lanes);
    simd::store(in.statistics + in.columns + column, T(1) / simd::sqrt(variance + eps), lanes);
  }

  PYNEEDLE_INLINE void apply(int64_t row, int64_t rows, int64_t column, int64_t lanes) const {
    const auto channels = in.channels(column, lanes);
    in.down(row, rows, column, [&](int64_t at) {
      const V value = channels.output(simd::load(in.x + at, lanes) - channels.mean);
      simd::store(out + at, in.relu ? simd::relu(value) : value, lanes);
    });
  }
};

/// Its sums are those of the gradient, and of the gradient times the centred input.
template <typename T>
struct Backward : AddsColumnSums<T> {
  using V = simd::Vec<T>;
  using Channels = typename Normalization<T>::Channels;

  Normalization<T> in;
  const T* grad;
  T* input_grad;
  T* weight_grad;
  T* bias_grad;

  [[nodiscard]] PYNEEDLE_INLINE V gated(const Channels& channels, V centred, int64_t at,
                                        int64_t lanes) const {
    const V value = simd::load(grad + at, lanes);
    return in.relu ? simd::relu_gate(value, channels.output(centred)) : value;
  }

  [[nodiscard]] PYNEEDLE_INLINE ColumnSums<T> summarize(int64_t row, int64_t rows, int64_t column,
                                                        int64_t lanes) const {
    const Channels channels = in.channels(column, lanes);
    ColumnSums<T> sums;
    in.down(row, rows, column, [&](int64_t at) {
      const V centred = simd::load(in.x + at, lanes) - channels.mean;
      const V value = gated(channels, centred, at, lanes);
      sums.first += value;
      sums.second += value * centred;
    });
    return sums;
  }

  PYNEEDLE_INLINE void finish(int64_t column, int64_t lanes, ColumnSums<T> sums) const {
    simd::store(bias_grad + column, sums.first, lanes);
    simd::store(weight_grad + column, sums.second * in.channels(column, lanes).inverse_deviation,
                lanes);
  }

  PYNEEDLE_INLINE void apply(int64_t row, int64_t rows, int64_t column, int64_t lanes) const {
    const Channels channels = in.channels(column, lanes);
    const T per_row = T(1) / simd::from_count<T>(in.row_count);
    const V through_mean = simd::load(bias_grad + column, lanes) * per_row;
    const V through_variance =
        simd::load(weight_grad + column, lanes) * channels.inverse_deviation * per_row;
    in.down(row, rows, column, [&](int64_t at) {
      const V centred = simd::load(in.x + at, lanes) - channels.mean;
      V value = gated(channels, centred, at, lanes);
      if (in.training) value -= through_mean + (centred * through_variance);
      simd::store(input_grad + at, value * channels.scale, lanes);
    });
  }
};

void submit_forward(const Submission& submission) {
  const auto& params = submission.params<BatchNormParams>();
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const Forward<T> body{{submission, params},  submission.data<T>(4),      submission.data<T>(5),
                          submission.data<T>(6), T(params.options.momentum), T(params.options.eps)};
    submit_columns<T>(submission, params.split, body,
                      (params.options.training ? kSummarize : 0) | kFinish | kApply);
  });
}

void submit_backward(const Submission& submission) {
  const auto& params = submission.params<BatchNormParams>();
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const auto operand = [&](int index) { return submission.data<T>(index); };
    const Backward<T> body{{},         {submission, params}, operand(4),
                           operand(5), operand(6),           operand(7)};
    submit_columns<T>(submission, params.split, body, kSummarize | kFinish | kApply);
  });
}

const Kernel kBatchNorm{"batch_norm", submit_forward};
const Kernel kBatchNormBackward{"batch_norm_backward", submit_backward};

Dims channels_last(int rank) {
  Dims order = Dims::iota(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

ColumnSplit checked_split(const Array& x, std::initializer_list<const Array*> per_channel) {
  if (x.rank() < 2) fail("batch norm needs a shape (N, C, ...), but got ", x.shape());
  for (const Array* array : per_channel) {
    if (array->size() != x.extent(1)) {
      fail("batch norm over ", array->size(), " channels got an input of shape ", x.shape(),
           ", which has ", x.extent(1));
    }
  }
  return {x.shape().at(channels_last(x.rank())).first(x.rank() - 1).product(), x.extent(1)};
}

}  // namespace

BatchNormResult batch_norm(const Array& x, const Array& weight, const Array& bias,
                           const Array& running_mean, const Array& running_variance,
                           const BatchNormOptions& options) {
  const ColumnSplit split = checked_split(x, {&weight, &bias, &running_mean, &running_variance});
  const DType dtype =
      float_dtype("batch norm", {&x, &weight, &bias, &running_mean, &running_variance});
  const Dims order = channels_last(x.rank());
  BatchNormResult result{Array::empty_in_order(x.device(), x.shape(), dtype, order),
                         Array::empty(x.device(), {2, split.columns}, dtype)};
  const Array mean = contiguous(running_mean, dtype);
  const Array variance = contiguous(running_variance, dtype);
  const Access running = options.training ? Access::update : Access::read;
  launch({.kernel = &kBatchNorm,
          .params = Params(BatchNormParams{split, options}),
          .operands = {reads(dense(x, dtype, order)),
                       reads(contiguous(weight, dtype)),
                       reads(contiguous(bias, dtype)),
                       writes(result.statistics),
                       {mean, running},
                       {variance, running},
                       writes(result.output)},
          .scratch = split.scratch(dtype),
          .repeatable = !options.training});
  if (options.training) {
    write_back(running_mean, mean);
    write_back(running_variance, variance);
  }
  return result;
}

LayerGradients batch_norm_backward(const Array& grad, const Array& x, const Array& weight,
                                   const Array& bias, const Array& statistics,
                                   const BatchNormOptions& options) {
  const ColumnSplit split = checked_split(x, {&weight, &bias});
  const DType dtype = float_dtype("batch norm", {&grad, &x, &weight, &bias, &statistics});
  require_shape("the gradient of batch norm's output", grad, x.shape());
  require_shape("batch norm's statistics", statistics, {2, split.columns});
  const Dims order = channels_last(x.rank());
  LayerGradients result{Array::empty_in_order(x.device(), x.shape(), dtype, order),
                        Array::empty(x.device(), weight.shape(), dtype),
                        Array::empty(x.device(), bias.shape(), dtype)};
  launch({.kernel = &kBatchNormBackward,
          .params = Params(BatchNormParams{split, options}),
          .operands = {reads(dense(x, dtype, order)), reads(contiguous(weight, dtype)),
                       reads(contiguous(bias, dtype)), reads(contiguous(statistics, dtype)),
                       reads(dense(grad, dtype, order)), writes(result.input),
                       writes(result.weight), writes(result.bias)},
          .scratch = split.scratch(dtype)});
  return result;
}

}  // namespace pyneedle
