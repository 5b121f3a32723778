#include "kernels/norm/batch_norm.hpp"

#include "kernels/common/columns.hpp"
#include "kernels/common/dispatch.hpp"
#include "kernels/elementwise/elementwise.hpp"

namespace pyneedle {
namespace {

struct BatchNormParams {
  ColumnSplit split;
  BatchNormOptions options;
};

/// What normalises one vector of channels.
template <typename V>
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

/// What both directions read. They are operands 0 to 3 of each.
template <typename T>
struct Normalization {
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
        relu(submission.record().epilogue.relu) {}

  template <typename Lanes, typename V>
  [[nodiscard]] PYNEEDLE_INLINE Channels<V> channels(const Lanes& lanes, V mean,
                                                     V inverse_deviation) const {
    return {mean, inverse_deviation, inverse_deviation * lanes.load(weight), lanes.load(bias)};
  }

  template <typename Lanes>
  [[nodiscard]] PYNEEDLE_INLINE auto channels(const Lanes& lanes) const {
    return channels(lanes, lanes.load(statistics), lanes.load(statistics + columns));
  }

  template <typename Block>
  [[nodiscard]] PYNEEDLE_INLINE auto load(const Block& block, int64_t row) const {
    return block.lanes.load(x + (row * columns));
  }
};

/// Its sums are the mean and the squared distances from it, which never cancel.
template <typename T>
struct Forward {
  static constexpr bool kApplies = true;

  Normalization<T> in;
  T* running_mean;
  T* running_variance;
  T* out;
  T momentum;
  T variance_intake;  ///< the momentum, times Bessel's correction
  T eps;

  template <typename Block>
  [[nodiscard]] PYNEEDLE_INLINE auto summarize(const Block& block) const {
    ColumnSums<typename Block::V> sums;
    block.for_each([&](int64_t row) { sums.first += in.load(block, row); });
    sums.first /= simd::from_count<T>(block.rows);
    block.for_each([&](int64_t row) {
      const auto centred = in.load(block, row) - sums.first;
      sums.second += centred * centred;
    });
    return sums;
  }

  template <typename V>
  static PYNEEDLE_INLINE ColumnSums<V> merge(ColumnSums<V> a, int64_t a_rows, ColumnSums<V> b,
                                             int64_t b_rows) {
    const V gap = b.first - a.first;
    const T earlier = simd::from_count<T>(a_rows);
    const T share = simd::from_count<T>(b_rows) / simd::from_count<T>(a_rows + b_rows);
    return {a.first + (gap * share), a.second + b.second + (gap * (gap * (earlier * share)))};
  }

  [[nodiscard]] PYNEEDLE_INLINE bool uses_batch() const { return in.training && in.row_count > 0; }

  template <typename V>
  [[nodiscard]] PYNEEDLE_INLINE V batch_variance(ColumnSums<V> sums) const {
    return sums.second / simd::from_count<T>(in.row_count);
  }

  template <typename Lanes, typename V>
  [[nodiscard]] PYNEEDLE_INLINE Channels<V> terms(const Lanes& lanes, ColumnSums<V> sums) const {
    const V mean = uses_batch() ? sums.first : lanes.load(running_mean);
    const V variance = uses_batch() ? batch_variance(sums) : lanes.load(running_variance);
    return in.channels(lanes, mean, T(1) / simd::sqrt(variance + eps));
  }

  template <typename Lanes>
  [[nodiscard]] PYNEEDLE_INLINE auto stored_terms(const Lanes& lanes) const {
    return in.channels(lanes);
  }

  template <typename Lanes, typename V>
  PYNEEDLE_INLINE void finish(const Lanes& lanes, ColumnSums<V> sums) const {
    const Channels<V> channels = terms(lanes, sums);
    if (uses_batch()) {
      const V mean = lanes.load(running_mean);
      const V variance = lanes.load(running_variance);
      lanes.store(running_mean, (mean * (1 - momentum)) + (sums.first * momentum));
      lanes.store(running_variance,
                  (variance * (1 - momentum)) + (batch_variance(sums) * variance_intake));
    }
    lanes.store(in.statistics, channels.mean);
    lanes.store(in.statistics + in.columns, channels.inverse_deviation);
  }

  template <typename Block, typename V>
  PYNEEDLE_INLINE void apply(const Block& block, const Channels<V>& channels) const {
    block.write(out, [&](int64_t row) {
      const V value = channels.output(in.load(block, row) - channels.mean);
      return in.relu ? simd::relu(value) : value;
    });
  }
};

/// Its sums are those of the gradient, and of the gradient times the centred input.
template <typename T>
struct Backward : AddsColumnSums {
  static constexpr bool kApplies = true;

  template <typename V>
  struct Terms {
    Channels<V> channels;
    V through_mean;
    V through_variance;
  };

  Normalization<T> in;
  const T* grad;
  T* input_grad;
  T* weight_grad;
  T* bias_grad;

  template <typename Block, typename V>
  [[nodiscard]] PYNEEDLE_INLINE V gated(const Block& block, int64_t row,
                                        const Channels<V>& channels, V centred) const {
    const V value = block.lanes.load(grad + (row * in.columns));
    return in.relu ? simd::relu_gate(value, channels.output(centred)) : value;
  }

  template <typename Block>
  [[nodiscard]] PYNEEDLE_INLINE auto summarize(const Block& block) const {
    using V = typename Block::V;
    const Channels<V> channels = in.channels(block.lanes);
    ColumnSums<V> sums;
    block.for_each([&](int64_t row) {
      const V centred = in.load(block, row) - channels.mean;
      const V value = gated(block, row, channels, centred);
      sums.first += value;
      sums.second += value * centred;
    });
    return sums;
  }

  template <typename Lanes, typename V>
  PYNEEDLE_INLINE void finish(const Lanes& lanes, ColumnSums<V> sums) const {
    lanes.store(weight_grad, sums.second * in.channels(lanes).inverse_deviation);
    lanes.store(bias_grad, sums.first);
  }

  template <typename V>
  [[nodiscard]] PYNEEDLE_INLINE Terms<V> terms_of(const Channels<V>& channels, V for_bias,
                                                  V for_weight) const {
    const T per_row = T(1) / simd::from_count<T>(in.row_count);
    return {channels, for_bias * per_row, for_weight * channels.inverse_deviation * per_row};
  }

  template <typename Lanes, typename V>
  [[nodiscard]] PYNEEDLE_INLINE Terms<V> terms(const Lanes& lanes, ColumnSums<V> sums) const {
    const Channels<V> channels = in.channels(lanes);
    return terms_of(channels, sums.first, sums.second * channels.inverse_deviation);
  }

  template <typename Lanes>
  [[nodiscard]] PYNEEDLE_INLINE auto stored_terms(const Lanes& lanes) const {
    return terms_of(in.channels(lanes), lanes.load(bias_grad), lanes.load(weight_grad));
  }

  template <typename Block, typename V>
  PYNEEDLE_INLINE void apply(const Block& block, const Terms<V>& terms) const {
    block.write(input_grad, [&](int64_t row) {
      const V centred = in.load(block, row) - terms.channels.mean;
      V value = gated(block, row, terms.channels, centred);
      if (in.training) value -= terms.through_mean + (centred * terms.through_variance);
      return value * terms.channels.scale;
    });
  }
};

void submit_forward(const Submission& submission) {
  const auto& params = submission.params<BatchNormParams>();
  const BatchNormOptions& options = params.options;
  const auto rows = static_cast<double>(params.split.rows);
  const double correction = options.biased || rows < 2 ? 1 : rows / (rows - 1);
  dispatch_float(submission.array(0).dtype(), [&]<typename T>() {
    const auto operand = [&](int index) { return submission.data<T>(index); };
    const Forward<T> body{{submission, params}, operand(4),
                          operand(5),           operand(6),
                          T(options.momentum),  T(options.momentum * correction),
                          T(options.eps)};
    submit_columns<T>(submission, params.split, body,
                      (options.training ? kSummarize : 0) | kFinish | kApply);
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

const Kernel kBatchNorm{.name = "batch_norm",
                        .submit = submit_forward,
                        .fuses = [](const Launch&) { return Fusion{.relu = true}; },
                        .roles = {.result = 6, .statistics = 3},
                        .effects = {.updates_only_statistics = true}};
const Kernel kBatchNormBackward{.name = "batch_norm_backward",
                                .submit = submit_backward,
                                .fuses = [](const Launch&) { return Fusion{.relu_gate = true}; },
                                .roles = {.result = 5, .gradient = 4, .statistics = 3}};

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
  if (options.training && !options.biased && split.rows == 1) {
    fail("batch norm cannot train on one value a channel, and got shape ", x.shape(),
         ": use a larger batch, drop_last=True for a short last one, or eval()");
  }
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
          .epilogue = {.relu = options.relu},
          .scratch = split.scratch(x.device(), dtype),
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
          .epilogue = {.relu = options.relu},
          .scratch = split.scratch(x.device(), dtype)});
  return result;
}

}  // namespace pyneedle
