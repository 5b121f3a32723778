#include "kernels/norm/batch_norm.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/norm/channels.hpp"
#include "kernels/norm/formulas.hpp"
#include "kernels/norm/planes.hpp"
#include "launch/slicing.hpp"

namespace pyneedle {
namespace {

struct BatchNormParams {
  ChannelLayout layout;
  BatchNormOptions options;
};

template <typename Storage>
struct Forward : ChannelForward<Storage> {
  using T = typename Storage::Real;
  using ChannelForward<Storage>::in;

  T* running_mean;
  T* running_variance;
  T momentum;
  T variance_intake;  ///< the momentum, times Bessel's correction
  T eps;
  bool training;
  bool has_statistics;

  [[nodiscard]] PYNEEDLE_INLINE bool uses_batch() const { return training && in.row_count > 0; }

  template <typename V>
  [[nodiscard]] PYNEEDLE_INLINE V batch_variance(ColumnSums<V> sums) const {
    return sums.second / simd::from_count<T>(in.row_count);
  }

  template <typename Lanes, typename V>
  [[nodiscard]] PYNEEDLE_INLINE Channels<V> terms(const Lanes& lanes, ColumnSums<V> sums) const {
    if (has_statistics) return in.channels(lanes);
    const V mean = uses_batch() ? sums.first : lanes.load(running_mean);
    const V variance = uses_batch() ? batch_variance(sums) : lanes.load(running_variance);
    return in.channels(lanes, mean, T(1) / simd::sqrt(variance + eps));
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
};

template <typename Storage>
struct Backward : ChannelBackward<Storage> {
  using T = typename Storage::Real;
  using ChannelBackward<Storage>::in;

  T* weight_grad;
  T* bias_grad;
  bool training;

  template <typename Lanes, typename V>
  PYNEEDLE_INLINE void finish(const Lanes& lanes, ColumnSums<V> sums) const {
    lanes.store(weight_grad, sums.second * in.channels(lanes).inverse_deviation);
    lanes.store(bias_grad, sums.first);
  }

  template <typename V>
  [[nodiscard]] PYNEEDLE_INLINE Slopes<V> terms_of(const Channels<V>& channels, V for_bias,
                                                   V for_weight) const {
    const T per_row = T(1) / simd::from_count<T>(in.row_count);
    return {channels, for_bias * per_row, for_weight * channels.inverse_deviation * per_row};
  }

  template <typename Lanes, typename V>
  [[nodiscard]] PYNEEDLE_INLINE Slopes<V> terms(const Lanes& lanes, ColumnSums<V> sums) const {
    const Channels<V> channels = in.channels(lanes);
    return terms_of(channels, sums.first, sums.second * channels.inverse_deviation);
  }

  template <typename Lanes>
  [[nodiscard]] PYNEEDLE_INLINE auto stored_terms(const Lanes& lanes) const {
    return terms_of(in.channels(lanes), lanes.load(bias_grad), lanes.load(weight_grad));
  }

  template <typename Block, typename V>
  PYNEEDLE_INLINE void apply(const Block& block, const Slopes<V>& terms) const {
    block.write(this->input_grad, [&](auto row) {
      const V centred = block.load(in.x, row) - terms.channels.mean;
      V value = this->gated(block, row, terms.channels, centred);
      if (training) value -= terms.through_mean + (centred * terms.through_variance);
      return value * terms.channels.scale;
    });
  }
};

template <typename Storage, typename Body>
void submit_channels(const Submission& submission, const ChannelLayout& layout, const Body& body,
                     unsigned phases) {
  using T = typename Storage::Real;
  if (layout.plane == 1) {
    return submit_columns<T, kOnTeams<Storage>>(submission, layout.split, body, phases);
  }
  submit_planes<T>(submission, layout.split, layout.plane, body, phases);
}

/// Whether this is a repeat of the forward kernel, which only applies what the first run found.
bool has_statistics(const Launch& record) { return !is_written(record.operands[3]); }

template <typename Storage>
Forward<Storage> forward_of(const Submission& submission) {
  using T = typename Storage::Real;
  const auto& [layout, options] = submission.params<BatchNormParams>();
  const auto rows = static_cast<double>(layout.split.rows);
  const double correction = options.biased || rows < 2 ? 1 : rows / (rows - 1);
  return {{{submission, layout.split, options.relu6}, Storage::at(submission, 6)},
          submission.data<T>(4),
          submission.data<T>(5),
          T(options.momentum),
          T(options.momentum * correction),
          T(options.eps),
          options.training,
          has_statistics(submission.record())};
}

template <typename Storage>
Backward<Storage> backward_of(const Submission& submission) {
  using T = typename Storage::Real;
  const auto& [layout, options] = submission.params<BatchNormParams>();
  return {{{},
           {submission, layout.split, options.relu6},
           Storage::at(submission, 4),
           Storage::at(submission, 5)},
          submission.data<T>(6),
          submission.data<T>(7),
          options.training};
}

/// Queues `phases` of `body_of<Storage>()`, and then applies the sums.
template <typename BodyOf>
void submit_direction(const Submission& submission, std::initializer_list<int> activations,
                      unsigned phases, const BodyOf& body_of) {
  const ChannelLayout& layout = submission.params<BatchNormParams>().layout;
  if (!has_chain(submission)) phases |= kApply;
  dispatch_activations(submission, activations, [&]<typename Storage>() {
    submit_channels<Storage>(submission, layout, body_of.template operator()<Storage>(), phases);
  });
  if (!has_chain(submission)) return;
  submit_chained_apply(submission, layout.split, body_of.template operator()<MixedStorage>());
}

void submit_forward(const Submission& submission) {
  const bool training = submission.params<BatchNormParams>().options.training;
  const unsigned phases = (training ? kSummarize : 0) | kFinish;
  submit_direction(submission, {0, 6}, has_statistics(submission.record()) ? 0 : phases,
                   [&]<typename Storage>() { return forward_of<Storage>(submission); });
}

void submit_backward(const Submission& submission) {
  submit_direction(submission, {0, 4, 5}, kSummarize | kFinish,
                   [&]<typename Storage>() { return backward_of<Storage>(submission); });
}

Fusion forward_fusion(const Launch& record) {
  return {.relu = true,
          .chain = can_chain_channels(record),
          .narrows_result = true,
          .widens_operands = 1U << 0};
}

Fusion backward_fusion(const Launch& record) {
  return {.relu_gate = true,
          .chain = can_chain_channels(record),
          .narrows_result = true,
          .widens_operands = (1U << 0) | (1U << 4),
          .overwrites_operands = (1U << 0) | (1U << 4)};
}

constexpr Slicing kSlicing{[](const Launch& record) {
                             return has_statistics(record) ? Cuts{Cut(record, {{0, 0}, {6, 0}})}
                                                           : Cuts();
                           },
                           [](Launch& slice, int64_t /*before*/) {
                             BatchNormParams params = slice.params.as<BatchNormParams>();
                             params.layout.split = ChannelLayout::over_batch(slice.array(0)).split;
                             slice.params = Params(params);
                           }};

const Kernel kBatchNorm{.name = "batch_norm",
                        .submit = submit_forward,
                        .fuses = forward_fusion,
                        .roles = {.result = 6, .statistics = 3},
                        .effects = {.updates_only_statistics = true, .reuses_statistics = true},
                        .slicing = &kSlicing};
const Kernel kBatchNormBackward{.name = "batch_norm_backward",
                                .submit = submit_backward,
                                .fuses = backward_fusion,
                                .roles = {.result = 5, .gradient = 4, .statistics = 3}};

ChannelLayout checked_layout(const Array& x, std::initializer_list<const Array*> per_channel) {
  require_channels("batch norm", x, per_channel);
  return ChannelLayout::over_batch(x);
}

}  // namespace

BatchNormResult batch_norm(const Array& x, const Array& weight, const Array& bias,
                           const Array& running_mean, const Array& running_variance,
                           const BatchNormOptions& options) {
  const ChannelLayout layout =
      checked_layout(x, {&weight, &bias, &running_mean, &running_variance});
  if (options.training && !options.biased && layout.split.rows == 1) {
    fail("batch norm cannot train on one value a channel, and got shape ", x.shape(),
         ": use a larger batch, drop_last=True for a short last one, or eval()");
  }
  const DType dtype =
      float_dtype("batch norm", {&x, &weight, &bias, &running_mean, &running_variance});
  const Dims order = layout.order(x.rank());
  const DType stored = taken_as(x.dtype(), dtype);
  BatchNormResult result{Array::empty_in_order(x.device(), x.shape(), stored, order),
                         Array::empty(x.device(), {2, x.extent(1)}, dtype)};
  const Array mean = contiguous(running_mean, dtype);
  const Array variance = contiguous(running_variance, dtype);
  const Access running = options.training ? Access::update : Access::read;
  launch({.kernel = &kBatchNorm,
          .params = Params(BatchNormParams{layout, options}),
          .operands = {reads(dense(x, stored, order)),
                       reads(contiguous(weight, dtype)),
                       reads(contiguous(bias, dtype)),
                       writes(result.statistics),
                       {mean, running},
                       {variance, running},
                       writes(result.output)},
          .epilogue = {.relu = options.relu},
          .scratch = layout.scratch(x.device(), dtype),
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
  const ChannelLayout layout = checked_layout(x, {&weight, &bias});
  const DType dtype = float_dtype("batch norm", {&grad, &x, &weight, &bias, &statistics});
  require_shape("the gradient of batch norm's output", grad, x.shape());
  require_shape("batch norm's statistics", statistics, {2, x.extent(1)});
  const Dims order = layout.order(x.rank());
  const DType stored = taken_as(x.dtype(), dtype);
  const LayerGradients result{Array::empty_in_order(x.device(), x.shape(), stored, order),
                              Array::empty(x.device(), weight.shape(), dtype),
                              Array::empty(x.device(), bias.shape(), dtype)};
  launch({.kernel = &kBatchNormBackward,
          .params = Params(BatchNormParams{layout, options}),
          .operands = {reads(dense(x, stored, order)), reads(contiguous(weight, dtype)),
                       reads(contiguous(bias, dtype)), reads(contiguous(statistics, dtype)),
                       reads(dense(grad, taken_as(grad.dtype(), dtype), order)),
                       writes(result.input), writes(result.weight), writes(result.bias)},
          .epilogue = {.relu = options.relu},
          .scratch = layout.scratch(x.device(), dtype)});
  return {result.input, as_dtype(result.weight, taken_as(weight.dtype(), dtype)),
          as_dtype(result.bias, taken_as(bias.dtype(), dtype))};
}

}  // namespace pyneedle
