#include "kernels/attention/attention.hpp"

#include "kernels/attention/cpu.hpp"
#include "kernels/common/rows.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "launch/cost.hpp"

namespace pyneedle {
namespace {

using namespace attn;

// More workers than cores, so that a delayed one holds up little.
constexpr int64_t kWorkersPerCore = 4;

template <typename T>
Heads<T> heads_at(const Submission& submission, Place place) {
  const Array& array = submission.array(place);
  return {submission.data<T>(place),
          Indexer(batch_axes(array.shape()), batch_axes(array.strides())), array.stride(-2),
          array.stride(-1)};
}

template <typename T, int Lanes>
Attention<T, Lanes> problem_of(const Submission& submission) {
  const auto& settings = submission.params<AttentionSettings>();
  return {settings.shape,
          heads_at<T>(submission, kQueries),
          heads_at<T>(submission, kKeys),
          heads_at<T>(submission, kValues),
          heads_at<T>(submission, kOutput),
          submission.data<T>(kStatistics),
          submission.data<int64_t>(kRandomKey),
          static_cast<T>(settings.options.scale),
          static_cast<T>(settings.options.dropout),
          settings.options.causal};
}

/// Shares the tasks among as many workers as the scratch has workspaces. Local memory would put
/// a limit on the size of a head.
template <typename T, typename Task>
void submit_workers(const Submission& submission, int64_t tasks, const Task& body) {
  if (tasks == 0) return;
  const int64_t size = submission.params<AttentionSettings>().workspace;
  T* const scratch = submission.scratch<T>().data();
  const int64_t share = ceil_div(tasks, std::ssize(submission.scratch<T>()) / size);
  submission.for_each_task(ceil_div(tasks, share), [=](int64_t worker) {
    const int64_t end = smaller((worker + 1) * share, tasks);
    for (int64_t task = worker * share; task < end; ++task) body(task, scratch + (worker * size));
  });
}

void submit_forward(const Submission& submission) {
  if (submission.on_gpu_schedule()) return submit_attention_on_gpu(submission);
  gemm::dispatch_panels(submission, [&]<typename T, int Lanes>() {
    const AttentionForward<T, Lanes> task{problem_of<T, Lanes>(submission)};
    const int64_t panels = ceil_div(task.shape.queries, Panel<T, Lanes>::kColumns);
    submit_workers<T>(submission, task.shape.heads * panels, task);
  });
}

void submit_backward(const Submission& submission) {
  if (submission.on_gpu_schedule()) return submit_attention_backward_on_gpu(submission);
  gemm::dispatch_panels(submission, [&]<typename T, int Lanes>() {
    const AttentionBackward<T, Lanes> task{
        problem_of<T, Lanes>(submission), heads_at<T>(submission, kGrad),
        heads_at<T>(submission, kForQueries), heads_at<T>(submission, kForKeys),
        heads_at<T>(submission, kForValues)};
    submit_workers<T>(submission, task.shape.heads, task);
  });
}

/// The work of so many products of the queries with all keys, as if none were masked.
template <int Products>
double attention_work(const Launch& record) {
  return for_each_element(record, kQueries, Products * record.array(kKeys).extent(-2));
}

const Kernel kAttention{
    .name = "attention", .submit = submit_forward, .multiply_adds = attention_work<2>};
const Kernel kAttentionBackward{
    .name = "attention_backward", .submit = submit_backward, .multiply_adds = attention_work<5>};

void check(const AttentionInputs& inputs, const AttentionOptions& options) {
  const auto& [q, k, v, random_key] = inputs;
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
  if (!(options.dropout >= 0) || options.dropout > 1) {
    fail("attention's dropout must be between 0 and 1, but is ", options.dropout);
  }
  if (options.dropout > 0 && !random_key) fail("attention's dropout needs a random key");
  require_shape("attention's random key", random_key, {2});
}

/// A record with the inputs, checked and broadcast, as its first operands.
Launch record_for(const Kernel& kernel, const AttentionInputs& inputs,
                  const AttentionOptions& options) {
  check(inputs, options);
  const auto& [q, k, v, random_key] = inputs;
  const DType dtype = float_dtype("attention", {&q, &k, &v});
  const Dims batch = broadcast_shapes(
      broadcast_shapes(batch_axes(q.shape()), batch_axes(k.shape())), batch_axes(v.shape()));
  const auto read = [&](const Array& array) {
    const Dims shape = with_matrix_axes(batch, array.extent(-2), array.extent(-1));
    return reads(as_dtype(array, dtype).broadcast_to(shape));
  };
  // First, since broadcasting checks the sizes that are multiplied below.
  std::vector<Operand> operands{read(q), read(k), read(v),
                                reads(contiguous(random_key, DType::int64))};
  const AttentionShape shape{batch.product(), q.extent(-2), k.extent(-2), k.extent(-1),
                             v.extent(-1)};
  const DeviceInfo& device = q.device().info();
  const int64_t columns = gemm::panel_columns(device, dtype);
  const bool is_backward = &kernel == &kAttentionBackward;
  const int64_t totals = is_backward && shape.heads > 0 ? gradient_totals(shape) : 0;
  const int64_t workspace = attention_workspace(shape, columns) + totals;
  const auto bytes = static_cast<std::size_t>(workspace * item_size(dtype));
  const int64_t tasks = shape.heads * (is_backward ? 1 : ceil_div(shape.queries, columns));
  const int64_t workers = std::clamp<int64_t>(tasks, 1, kWorkersPerCore * device.compute_units);
  Scratch scratch{bytes, bytes * workers};
  if (device.schedule == Schedule::gpu) {
    const int64_t levels = is_backward ? shape.heads * shape.queries : 0;
    scratch.least = scratch.preferred = levels * item_size(dtype);
  }
  return {.kernel = &kernel,
          .params = Params(AttentionSettings{shape, options, workspace}),
          .operands = std::move(operands),
          .scratch = scratch};
}

/// With the memory order of `like`, so that heads which were split by a view are joined by one.
Array empty_rows(const Array& like, const Dims& shape) {
  return Array::empty_in_order(like.device(), shape, like.dtype(),
                               with_innermost(like.order(), like.rank() - 1));
}

Dims output_shape(const Launch& record) {
  Dims shape = record.operands[kQueries].array.shape();
  shape.back() = record.operands[kValues].array.extent(-1);
  return shape;
}

}  // namespace

AttentionResult attention(const AttentionInputs& inputs, const AttentionOptions& options) {
  Launch record = record_for(kAttention, inputs, options);
  const Array& queries = record.operands[kQueries].array;
  const Dims shape = output_shape(record);
  AttentionResult result{
      empty_rows(queries, shape),
      Array::empty(queries.device(), shape.first(shape.size() - 1), queries.dtype())};
  record.operands.insert(record.operands.end(), {writes(result.output), writes(result.statistics)});
  launch(std::move(record));
  return result;
}

AttentionGradients attention_backward(const Array& grad, const AttentionInputs& inputs,
                                      const AttentionResult& forward,
                                      const AttentionOptions& options) {
  Launch record = record_for(kAttentionBackward, inputs, options);
  const Dims shape = output_shape(record);
  require_shape("the gradient of attention", grad, shape);
  require_shape("attention's output", forward.output, shape);
  require_shape("attention's statistics", forward.statistics, shape.first(shape.size() - 1));
  const auto gradient_for = [&](Place place) {
    const Array& input = record.operands[place].array;
    return empty_rows(input, input.shape());
  };
  AttentionGradients result{gradient_for(kQueries), gradient_for(kKeys), gradient_for(kValues)};
  const DType dtype = result.queries.dtype();
  record.operands.insert(
      record.operands.end(),
      {reads(as_dtype(forward.output, dtype)), reads(contiguous(forward.statistics, dtype)),
       reads(as_dtype(grad, dtype)), writes(result.queries), writes(result.keys),
       writes(result.values)});
  launch(std::move(record));
  return result;
}

}  // namespace pyneedle
