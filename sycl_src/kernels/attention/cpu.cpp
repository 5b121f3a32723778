// Launches attention's CPU schedule.

#include "kernels/attention/cpu_backward.hpp"
#include "kernels/attention/cpu_bias.hpp"
#include "kernels/attention/cpu_few_queries.hpp"
#include "kernels/attention/cpu_forward.hpp"

namespace pyneedle::attn {
namespace {

// More workers than cores, so that a delayed one holds up little.
constexpr int64_t kWorkersPerCore = 4;

Indexer starts_of_heads(const Array& array) {
  return {batch_axes(array.shape()), batch_axes(array.strides())};
}

template <typename T>
Heads<T> heads_at(const Submission& submission, Place place) {
  const AttentionShape& shape = submission.params<AttentionSettings>().shape;
  const Array& array = submission.array(place);
  const bool is_shared = batch_axes(array.shape()).product() < shape.heads;
  return {submission.data<T>(place), starts_of_heads(array), array.stride(-2), array.stride(-1),
          is_shared ? shape.group : 1};
}

template <typename T>
Problem<T> problem_of(const Submission& submission) {
  const auto& settings = submission.params<AttentionSettings>();
  const Array& mask = submission.array(kMask);
  return {settings.shape,
          heads_at<T>(submission, kQueries),
          heads_at<T>(submission, kKeys),
          heads_at<T>(submission, kValues),
          heads_at<T>(submission, kOutput),
          mask_in<T>(submission),
          mask ? starts_of_heads(mask) : Indexer(),
          Statistics<T>(submission),
          submission.data<int64_t>(kRandomKey),
          static_cast<T>(settings.options.scale),
          static_cast<T>(settings.options.dropout),
          settings.options.causal};
}

/// Shares the tasks among as many workers as the scratch has workspaces. Local memory would put
/// a limit on the size of a head.
template <typename T, typename Task>
void submit_workers(const Submission& submission, const Task& body) {
  const int64_t tasks = body.tasks();
  if (tasks == 0) return;
  const int64_t size = submission.params<AttentionSettings>().workspace;
  T* const scratch = submission.scratch<T>().data();
  const int64_t share = ceil_div(tasks, std::ssize(submission.scratch<T>()) / size);
  submission.for_each_task(ceil_div(tasks, share), [=](int64_t worker) {
    const int64_t end = smaller((worker + 1) * share, tasks);
    for (int64_t task = worker * share; task < end; ++task) body(task, scratch + (worker * size));
  });
}

/// Elements of workspace beyond the panels in backward: the totals of the keys' and values'
/// gradients, or the sums and totals of a tile of the mask's.
int64_t backward_totals(const Launch& record, const AttentionShape& shape, int64_t columns) {
  const bool is_long = shape.heads > 0 && shape.queries > kManyQueries;
  return larger(is_long ? round_up(shape.keys * (shape.key_size + shape.value_size), 16) : 0,
                record.array(kForMask) ? 2 * kBiasKeys * columns : 0);
}

bool fills_cores(int64_t tasks, const DeviceInfo& device) {
  return tasks % device.compute_units == 0 || tasks >= kWorkersPerCore * device.compute_units;
}

/// Whether one task may take all the heads that share a matrix of the bias. There must be enough
/// such tasks, and their plain sums must be too short to drift.
bool tasks_can_own(const BiasSharing& sharing, const DeviceInfo& device) {
  constexpr int64_t kMostSharers = 256;
  return sharing.has_queries && sharing.sharers <= kMostSharers &&
         (sharing.sharers == 1 || fills_cores(sharing.matrices, device));
}

}  // namespace

void prepare_for_cpu(Launch& record, AttentionSettings settings) {
  const AttentionShape& shape = settings.shape;
  const DeviceInfo& device = record.device().info();
  const DType dtype = record.array(kQueries).dtype();
  const int64_t columns = gemm::panel_columns(device, dtype);
  const bool is_backward = record.operands.size() == kPlaces;
  settings.workspace = attention_workspace(shape, columns) +
                       (is_backward ? backward_totals(record, shape, columns) : 0);
  const int64_t tasks = is_backward ? batch_axes(record.array(kForKeys).shape()).product()
                                    : shape.heads * ceil_div(shape.queries, columns);
  const int64_t workers = std::clamp<int64_t>(tasks, 1, kWorkersPerCore * device.compute_units);
  const auto bytes = static_cast<std::size_t>(settings.workspace * item_size(dtype));
  record.params = Params(settings);
  record.scratch = {bytes, bytes * workers};
}

bool cpu_sums_groups(const AttentionShape& shape, const DeviceInfo& device) {
  // The sums of more queries are settled for one head at a time.
  return fills_cores(shape.heads / shape.group, device) &&
         shape.queries <= kManyQueries / shape.group;
}

void submit_attention_on_cpu(const Submission& submission) {
  gemm::dispatch_panels(submission, [&]<typename T, int Lanes>() {
    const Problem<T> problem = problem_of<T>(submission);
    if (const FewQueries<T> few{problem}; few.is_suited())
      return submit_workers<T>(submission, few);
    submit_workers<T>(submission, AttentionForward<T, Lanes>{{problem}});
  });
}

void submit_attention_backward_on_cpu(const Submission& submission) {
  gemm::dispatch_panels(submission, [&]<typename T, int Lanes>() {
    const Backward<T, Lanes> backward{{problem_of<T>(submission)}, heads_at<T>(submission, kGrad)};
    InputGradients<T, Lanes> inputs{backward, heads_at<T>(submission, kForQueries),
                                    heads_at<T>(submission, kForKeys),
                                    heads_at<T>(submission, kForValues)};
    if (T* const for_bias = submission.data<T>(kForMask)) {
      const BiasSharing sharing = bias_sharing(submission);
      if (inputs.for_keys.group == 1 && tasks_can_own(sharing, submission.info())) {
        inputs.sharing = sharing;
        inputs.for_bias = for_bias;
      } else {
        submit_workers<T>(submission, BiasGradient<T, Lanes>{backward, sharing, for_bias});
      }
    }
    submit_workers<T>(submission, inputs);
  });
}

}  // namespace pyneedle::attn
