#include "kernels/attention/attention.hpp"

#include "kernels/attention/record.hpp"
#include "kernels/common/dispatch.hpp"
#include "kernels/common/rows.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/reduce/reduce.hpp"
#include "launch/cost.hpp"
#include "launch/slicing.hpp"

namespace pyneedle {
namespace {

using namespace attn;

void submit_forward(const Submission& submission) {
  if (!submission.on_gpu_schedule()) return submit_attention_on_cpu(submission);
  if (is_narrow(submission.array(kQueries).dtype()))
    return submit_attention_on_tensor_cores(submission);
  submit_attention_on_gpu(submission);
}

void submit_backward(const Submission& submission) {
  if (!submission.on_gpu_schedule()) return submit_attention_backward_on_cpu(submission);
  if (is_narrow(submission.array(kQueries).dtype()))
    return submit_attention_backward_on_tensor_cores(submission);
  submit_attention_backward_on_gpu(submission);
}

/// The work of so many products of the queries with all keys, as if none were masked.
double work_of_products(const Launch& record, int products) {
  return for_each_element(record, kQueries, products * record.array(kKeys).extent(-2));
}

/// By the first of the leading axes, unless heads of queries share keys along it.
Cuts attention_cuts(const Launch& record) {
  const Array& queries = record.array(kQueries);
  const bool for_mask = record.operands.size() > kForMask && record.array(kForMask);
  if (queries.rank() < 3 || queries.extent(0) != record.array(kKeys).extent(0) || for_mask) {
    return {};
  }
  // The GPU kernels have no register to spare for where a slice's draws start.
  if (record.array(kRandomKey) && record.device().info().schedule == Schedule::gpu) return {};
  Cut cut(record, {{kStatistics, 1}});
  for (const Place place :
       {kQueries, kKeys, kValues, kMask, kOutput, kGrad, kForQueries, kForKeys, kForValues}) {
    cut.add(record, {place, 0});
  }
  return {cut};
}

void adapt_attention(Launch& slice, int64_t before) {
  AttentionSettings settings = slice.params.as<AttentionSettings>();
  settings.shape.heads = batch_axes(slice.array(kQueries).shape()).product();
  settings.first_query = before / settings.shape.key_size;
  slice.params = Params(settings);
}

constexpr Slicing kSlicing{attention_cuts, adapt_attention};

const Kernel kAttention{
    .name = "attention",
    .submit = submit_forward,
    .multiply_adds = [](const Launch& record) { return work_of_products(record, 2); },
    .slicing = &kSlicing};
const Kernel kAttentionBackward{.name = "attention_backward",
                                .submit = submit_backward,
                                .multiply_adds =
                                    [](const Launch& record) {
                                      return work_of_products(record,
                                                              record.array(kForMask) ? 7 : 5);
                                    },
                                .slicing = &kSlicing};

void check_matrices(const Array& q, const Array& k, const Array& v) {
  if (q.rank() < 2 || k.rank() < 2 || v.rank() < 2 || q.extent(-1) != k.extent(-1) ||
      k.extent(-2) != v.extent(-2)) {
    fail("attention needs queries (..., Tq, D), keys (..., Tk, D) and values (..., Tk, Dv), but ",
         "got ", q.shape(), ", ", k.shape(), " and ", v.shape());
  }
  // A broadcast view can be far wider than any memory, and the workspace's bytes would wrap.
  if (larger(k.extent(-1), v.extent(-1)) > (int64_t{1} << 32)) {
    fail("attention takes heads of at most 2**32 values, but got keys ", k.shape(), " and values ",
         v.shape());
  }
}

/// How many heads of queries share each head of keys and values, given the leading axes of both.
int64_t group_size(const Dims& query_batch, const Dims& key_batch) {
  const int64_t heads = query_batch.empty() ? 1 : query_batch.back();
  const int64_t key_heads = key_batch.empty() ? 1 : key_batch.back();
  if (heads == key_heads || heads == 1) return 1;
  if (key_heads == 0 || heads % key_heads != 0) {
    fail("attention cannot broadcast the leading axes ", query_batch, " of the queries with ",
         key_batch, " of the keys and values. The last of them counts heads, and ", heads,
         " is not a multiple of ", key_heads);
  }
  return larger(heads / key_heads, 1);
}

bool is_gpu(const Device& device) { return device.info().schedule == Schedule::gpu; }

/// The mask as a view with the scores' shape. Floats are converted to `dtype` before they are
/// broadcast, unless the kernel widens them as it reads.
Array broadcast_mask(const Array& mask, const Dims& scores, DType dtype) {
  if (!mask) return mask;
  check_attention_mask(mask, scores);
  const bool widens = is_narrow(mask.dtype()) && dtype == DType::float32 && !is_gpu(mask.device());
  return (is_floating(mask.dtype()) && !widens ? as_dtype(mask, dtype) : mask).broadcast_to(scores);
}

/// A launch in the making. Its first operands are the inputs, checked and broadcast.
class Request {
 public:
  Request(const Kernel& kernel, const AttentionInputs& inputs, const AttentionOptions& options,
          bool for_mask = false)
      : record_{.kernel = &kernel}, options_(options) {
    const auto& [q, k, v, random_key, mask] = inputs;
    check_matrices(q, k, v);
    check_dropout(options.dropout, random_key);
    result_dtype_ = stored_float_dtype("attention", {&q, &k, &v});
    Dims key_batch = broadcast_shapes(batch_axes(k.shape()), batch_axes(v.shape()));
    const int64_t group = group_size(batch_axes(q.shape()), key_batch);
    if (group > 1 && !key_batch.empty()) key_batch.back() *= group;
    const Dims batch = broadcast_shapes(batch_axes(q.shape()), key_batch);
    key_batch = batch;
    if (group > 1) key_batch.back() /= group;

    // Without the heads, until broadcasting has checked that their number fits.
    shape_ = {0, q.extent(-2), k.extent(-2), k.extent(-1), v.extent(-1), group};
    const bool is_widened = is_narrow(result_dtype_) && is_gpu(q.device()) &&
                            (for_mask || !takes_tensor_cores(q.device(), shape_));
    const DType dtype = is_widened ? computed_in(result_dtype_) : result_dtype_;
    const auto read = [&](const Array& array, const Dims& leading) {
      const Dims shape = with_matrix_axes(leading, array.extent(-2), array.extent(-1));
      return reads(as_dtype(array, dtype).broadcast_to(shape));
    };
    record_.operands = {
        read(q, batch), read(k, key_batch), read(v, key_batch),
        reads(contiguous(random_key, DType::int64)),
        reads(broadcast_mask(mask, with_matrix_axes(batch, q.extent(-2), k.extent(-2)),
                             computed_in(dtype)))};
    shape_.heads = batch.product();
  }

  [[nodiscard]] const Array& input(Place place) const { return record_.array(place); }
  [[nodiscard]] const AttentionShape& shape() const { return shape_; }
  [[nodiscard]] Device& device() const { return record_.device(); }
  /// What the kernel reads and writes. It is `result_dtype`, unless that had to be widened.
  [[nodiscard]] DType dtype() const { return input(kQueries).dtype(); }
  [[nodiscard]] DType result_dtype() const { return result_dtype_; }
  [[nodiscard]] bool has_bias() const { return input(kMask) && is_floating(input(kMask).dtype()); }

  [[nodiscard]] Dims output_shape() const {
    return with_matrix_axes(batch_axes(input(kQueries).shape()), shape_.queries, shape_.value_size);
  }
  /// The shifts, and the peaks if there are any.
  [[nodiscard]] Dims statistics_shape() const {
    return {has_bias() ? 2 : 1, shape_.heads * shape_.queries};
  }

  /// How backward divides a group of heads. The GPU schedule gives each head a task of its own.
  [[nodiscard]] Split split() const {
    return is_gpu(device()) ? Split{.queries = shape_.group}
                            : split_on_cpu(device(), dtype(), shape_);
  }

  /// Launches it with the remaining operands.
  void launch_with(std::initializer_list<Operand> operands, const Split& split = {}) const {
    Launch record = record_;
    record.operands.insert(record.operands.end(), operands);
    if (is_gpu(device())) {
      const int64_t levels = record.kernel == &kAttention ? 0 : shape_.heads * shape_.queries;
      record.params = Params(AttentionSettings{shape_, options_});
      record.scratch.least = record.scratch.preferred = levels * item_size(computed_in(dtype()));
    } else {
      prepare_for_cpu(record, {shape_, options_, split});
    }
    launch(std::move(record));
  }

 private:
  Launch record_;
  AttentionOptions options_;
  AttentionShape shape_{};
  DType result_dtype_{};
};

/// With the memory order of `like`, so that heads which were split by a view are joined by one.
Array empty_rows(const Array& like, const Dims& shape) {
  return Array::empty_in_order(like.device(), shape, like.dtype(),
                               with_innermost(like.order(), like.rank() - 1));
}

/// Room for an input's gradient, or for so many parts of it, which are not rounded.
Array empty_gradient(const Array& input, int64_t parts) {
  if (parts == 1) return empty_rows(input, input.shape());
  Dims batch = input.rank() > 2 ? batch_axes(input.shape()) : Dims{1};
  batch.back() *= parts;
  return Array::empty(input.device(), with_matrix_axes(batch, input.extent(-2), input.extent(-1)),
                      computed_in(input.dtype()));
}

/// The gradient, from what the kernel left in an `empty_gradient`.
Array sum_parts(const Array& gradient, const Array& input, int64_t parts, DType dtype) {
  if (parts == 1) return as_dtype(gradient, dtype);
  const Dims shape{batch_axes(input.shape()).product(), parts, input.extent(-2), input.extent(-1)};
  return reshape(reduce(Reduction::sum, reshape(gradient, shape), {1}, false, dtype),
                 input.shape());
}

/// Room for an additive mask's gradient, with the scores' rank. Absent if it is known to be zero:
/// if there are no scores, or if all keys get the same bias, which softmax does not see.
Array empty_bias_gradient(const Request& request, const Array& mask) {
  if (request.input(kMask).size() == 0 || mask.rank() == 0 || mask.extent(-1) == 1) return {};
  Dims shape = Dims::filled(request.input(kMask).rank() - mask.rank(), 1);
  for (const int64_t extent : mask.shape()) shape.push_back(extent);
  return Array::empty(request.device(), shape, computed_in(request.dtype()));
}

}  // namespace

void attn::check_dropout(double dropout, const Array& random_key) {
  if (!(dropout >= 0) || dropout > 1) {
    fail("attention's dropout must be between 0 and 1, but is ", dropout);
  }
  if (dropout > 0 && !random_key) fail("attention's dropout needs a random key");
  require_shape("attention's random key", random_key, {2});
}

void check_attention_mask(const Array& mask, const Dims& scores) {
  if (mask.dtype() != DType::boolean && !is_floating(mask.dtype())) {
    fail<DTypeError>(
        "attention's mask must be bool (True where a key may be seen) or floats to add ",
        "to the scores, but is ", mask.dtype(), ": for ones and zeros, pass mask != 0");
  }
  bool fits = mask.rank() <= scores.size();
  for (int axis = 1; fits && axis <= mask.rank(); ++axis) {
    fits = mask.extent(-axis) == 1 || mask.extent(-axis) == scores[scores.size() - axis];
  }
  if (!fits) {
    fail("attention's mask has shape ", mask.shape(), ", which does not broadcast to the scores' ",
         scores, ". A padding mask (B, Tk) for (B, heads, Tq, Tk) is mask[:, None, None, :]");
  }
}

AttentionResult attention(const AttentionInputs& inputs, const AttentionOptions& options) {
  const Request request(kAttention, inputs, options);
  AttentionResult result{empty_rows(request.input(kQueries), request.output_shape()), {}};
  result.statistics =
      Array::empty(request.device(), request.statistics_shape(), computed_in(request.dtype()));
  request.launch_with({writes(result.output), writes(result.statistics)});
  result.output = as_dtype(result.output, request.result_dtype());
  return result;
}

AttentionGradients attention_backward(const Array& grad, const AttentionInputs& inputs,
                                      const AttentionResult& forward,
                                      const AttentionOptions& options, bool for_mask) {
  const Request request(kAttentionBackward, inputs, options, for_mask);
  require_shape("the gradient of attention", grad, request.output_shape());
  require_shape("attention's output", forward.output, request.output_shape());
  require_shape("attention's statistics", forward.statistics, request.statistics_shape());
  if (for_mask && !request.has_bias()) fail("only an additive mask of attention has a gradient");
  const DType dtype = request.dtype();
  const Split split = request.split();
  const auto empty = [&](Place place, int64_t parts) {
    return empty_gradient(request.input(place), parts);
  };
  AttentionGradients result{empty(kQueries, split.keys), empty(kKeys, split.queries),
                            empty(kValues, split.queries),
                            for_mask ? empty_bias_gradient(request, inputs.mask) : Array()};
  request.launch_with(
      {reads(as_dtype(forward.output, dtype)),
       reads(contiguous(forward.statistics, computed_in(dtype))), reads(as_dtype(grad, dtype)),
       writes(result.queries), writes(result.keys), writes(result.values), writes(result.mask)},
      split);
  const auto finish = [&](Array& gradient, Place place, int64_t parts) {
    gradient = sum_parts(gradient, request.input(place), parts, request.result_dtype());
  };
  finish(result.queries, kQueries, split.keys);
  finish(result.keys, kKeys, split.queries);
  finish(result.values, kValues, split.queries);
  if (for_mask) {
    const Array& mask = inputs.mask;
    result.mask = result.mask ? as_dtype(reshape(result.mask, mask.shape()), mask.dtype())
                              : full(grad.device(), mask.shape(), mask.dtype(), {});
  }
  return result;
}

}  // namespace pyneedle
