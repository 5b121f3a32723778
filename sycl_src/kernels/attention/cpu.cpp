// Launches attention's CPU schedule.

#include "kernels/attention/cpu_bias.hpp"
#include "kernels/attention/cpu_few_queries.hpp"
#include "kernels/attention/cpu_forward.hpp"
#include "kernels/attention/cpu_gradients.hpp"

namespace pyneedle::attn {
namespace {

Indexer starts_of_heads(const Array& array) {
  return {batch_axes(array.shape()), batch_axes(array.strides())};
}

template <typename T>
Heads<T> heads_at(const Submission& submission, Place place) {
  const Array& array = submission.array(place);
  return {{StorageFor<T>::at(submission, place), array.stride(-2), array.stride(-1)},
          starts_of_heads(array)};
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
          settings.options.causal,
          settings.workspace,
          settings.first_query};
}

template <typename Tile, typename T = typename Tile::Sum>
Backward<Tile> backward_of(const Submission& submission) {
  return {{problem_of<T>(submission)}, heads_at<T>(submission, kGrad)};
}

/// Shares the tasks among as many workers as the scratch has workspaces. Local memory would put
/// a limit on the size of a head.
template <typename T, typename Task>
void submit_workers(const Submission& submission, const Task& body) {
  const int64_t tasks = body.tasks();
  if (tasks == 0) return;
  const int64_t size = submission.params<AttentionSettings>().workspace.size;
  T* const scratch = submission.scratch<T>().data();
  const int64_t workers = smaller(tasks, std::ssize(submission.scratch<T>()) / size);
  submission.for_each_task(workers, [=](int64_t worker) {
    const int64_t end = (worker + 1) * tasks / workers;
    auto state = body.start_worker(scratch + (worker * size));
    for (int64_t task = worker * tasks / workers; task < end; ++task) body(task, state);
  });
}

/// Room for the blocks of a walk over so many. What is kept should stay in the core's cache.
BlockRoom room_for_blocks(const AttentionShape& shape, int64_t blocks, bool is_paired) {
  constexpr int64_t kMostElements = int64_t{1} << 18;
  BlockRoom room{gemm::left_words(kKeyBlock, shape.key_size),
                 gemm::left_words(kKeyBlock, shape.value_size)};
  const int64_t transpose = is_paired ? larger(room.keys_size, room.values_size) / 2 : 0;
  room.block_size = room.keys_size + room.values_size + transpose;
  room.held = std::min({blocks, BlockRoom::kMostHeld, kMostElements / larger(room.block_size, 1)});
  return room;
}

BackwardWork work_of(const AttentionShape& shape, int64_t columns) {
  return {shape.heads / shape.group, shape.group * ceil_div(shape.queries, columns),
          ceil_div(shape.keys, kKeyBlock)};
}

Workspace lay_out_workspace(const Launch& record, const AttentionSettings& settings,
                            int64_t columns) {
  const AttentionShape& shape = settings.shape;
  const Split& split = settings.split;
  const DType dtype = record.array(kQueries).dtype();
  const bool is_paired = gemm::uses_pairs(record.device(), dtype);
  const bool is_backward = record.operands.size() == kPlaces;
  const BackwardWork work = work_of(shape, columns);
  const int64_t blocks = shape.heads > 0 ? ceil_div(work.blocks, split.keys) : 0;
  const auto panel = [&](int64_t rows) { return round_up(rows, columns) * columns; };
  const int64_t key_panel = panel(shape.key_size);
  const int64_t value_panel = panel(shape.value_size);

  Workspace parts;
  const auto take = [&](int64_t count) { return std::exchange(parts.size, parts.size + count); };
  take(((shape.keys > kLongSequence ? 4 : 3) * key_panel) + (2 * value_panel) +
       (2 * panel(kKeyBlock)));
  parts.widened = take(is_narrow(dtype) ? key_panel + (2 * value_panel) : 0);
  parts.paired = take(is_paired ? gemm::left_words(kKeyBlock, columns) : 0);
  if (is_narrow(dtype)) parts.room = room_for_blocks(shape, blocks, is_paired);
  parts.blocks = take((parts.room.held + 1) * parts.room.block_size);
  if (!is_backward) return parts;

  const int64_t sums = blocks * kKeyBlock * (shape.key_size + shape.value_size);
  parts.sums = take(larger(is_narrow(record.array(kForKeys).dtype()) ? sums : 0,
                           record.array(kForMask) ? 2 * kBiasKeys * columns : 0));
  parts.totals = take(has_many_queries(work.panels, split, columns) ? sums : 0);
  return parts;
}

/// Whether one task may take all the heads that share a matrix of the bias. There must be enough
/// such tasks, and their plain sums must be too short to drift.
bool tasks_can_own(const BiasSharing& sharing, const DeviceInfo& device) {
  constexpr int64_t kMostSharers = 256;
  return sharing.has_queries && sharing.sharers <= kMostSharers &&
         (sharing.sharers == 1 || fills_cores(sharing.matrices, device.compute_units));
}

}  // namespace

void prepare_for_cpu(Launch& record, AttentionSettings settings) {
  // Beyond this size, a worker's workspace is not worth having more workers than cores.
  constexpr std::size_t kSmallBytes = std::size_t{1} << 20;
  const AttentionShape& shape = settings.shape;
  const DType dtype = record.array(kQueries).dtype();
  const int64_t columns = gemm::panel_columns(record.device(), dtype);
  settings.workspace = lay_out_workspace(record, settings, columns);
  const int64_t tasks = record.operands.size() == kPlaces
                            ? shape.heads / shape.group * settings.split.parts()
                            : shape.heads * ceil_div(shape.queries, columns);
  const auto bytes =
      static_cast<std::size_t>(settings.workspace.size * item_size(computed_in(dtype)));
  const int64_t cores = record.device().info().compute_units;
  const bool is_large = record.operands.size() == kPlaces && bytes > kSmallBytes;
  const int64_t workers = std::clamp<int64_t>(tasks, 1, is_large ? cores : kWorkersPerCore * cores);
  record.params = Params(settings);
  record.scratch = {bytes, bytes * workers};
}

Split split_on_cpu(Device& device, DType dtype, const AttentionShape& shape) {
  return choose_split(work_of(shape, gemm::panel_columns(device, dtype)),
                      device.info().compute_units);
}

void submit_attention_on_cpu(const Submission& submission) {
  Device& device = submission.record().device();
  gemm::dispatch_panel_tile(device, submission.array(kQueries).dtype(), [&]<typename Tile>() {
    using T = typename Tile::Sum;
    const Problem<T> problem = problem_of<T>(submission);
    if (const FewQueries<T> few{problem}; few.is_suited()) {
      return submit_workers<T>(submission, few);
    }
    submit_workers<T>(submission, AttentionForward<Tile>{{problem}});
  });
}

void submit_attention_backward_on_cpu(const Submission& submission) {
  Device& device = submission.record().device();
  const auto& settings = submission.params<AttentionSettings>();
  const DType dtype = submission.array(kQueries).dtype();
  const bool for_mask = static_cast<bool>(submission.array(kForMask));
  const BiasSharing sharing = for_mask ? bias_sharing(submission) : BiasSharing();
  const bool is_whole = settings.shape.group == 1 && settings.split.parts() == 1;
  const bool owns_bias = for_mask && is_whole && tasks_can_own(sharing, device.info());
  if (for_mask && !owns_bias) {
    // It is rare, so it has only the plain tiles. The workspace for pairs holds theirs too.
    gemm::dispatch_panel_tile(device, computed_in(dtype), [&]<typename Tile>() {
      using T = typename Tile::Sum;
      if constexpr (Tile::kTerms == 1) {
        submit_workers<T>(submission, BiasGradient<Tile>{backward_of<Tile>(submission), sharing,
                                                         submission.data<T>(kForMask)});
      }
    });
  }
  gemm::dispatch_panel_tile(device, dtype, [&]<typename Tile>() {
    using T = typename Tile::Sum;
    submit_workers<T>(
        submission,
        InputGradients<Tile>{backward_of<Tile>(submission), heads_at<T>(submission, kForQueries),
                             heads_at<T>(submission, kForKeys), heads_at<T>(submission, kForValues),
                             settings.split, sharing,
                             owns_bias ? submission.data<T>(kForMask) : nullptr});
  });
}

}  // namespace pyneedle::attn
