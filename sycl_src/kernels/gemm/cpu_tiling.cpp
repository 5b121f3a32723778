#include "kernels/gemm/cpu_tiling.hpp"

#include "kernels/gemm/gpu_tiling.hpp"

namespace pyneedle::gemm {
namespace {

constexpr int64_t kMaxWorkspaceBytes = int64_t{256} << 10;  // well inside any recent L2
constexpr int64_t kMaxScratchBytes = int64_t{8} << 20;
constexpr int64_t kMaxTaskRows = 1056;
constexpr int64_t kMaxTaskColumns = 256;
constexpr int64_t kMaxBlockDepth = 576;
// A tile of a transposed A reads a cache line for each step of the depth. With AVX2's short tile,
// more lines than this do not stay in L1.
constexpr int64_t kMaxTransposedDepth = 96;
constexpr int64_t kMinSplitDepth = 512;
// A task adds its blocks one after another. Beyond this depth that would drift, so it takes passes.
constexpr int64_t kLongDepth = int64_t{1} << 17;
constexpr int64_t kPassBlocks = 64;
// Multiply-adds below which waking another core costs more than it saves.
constexpr double kMinTaskWork = 3e5;
// Multiply-adds above which a core gets several tasks, so that a delayed one holds up little.
constexpr double kLongTaskWork = 2e7;

int64_t wanted_tasks(const DeviceInfo& device, const Shape& shape) {
  double work = 1;
  for (const int64_t side : {shape.batches, shape.rows, shape.columns, shape.depth + 8}) {
    work *= static_cast<double>(side);
  }
  const auto cores = static_cast<double>(device.compute_units);
  if (work < cores * kMinTaskWork) return larger(static_cast<int64_t>(work / kMinTaskWork), 1);
  return device.compute_units *
         static_cast<int64_t>(std::clamp(work / cores / kLongTaskWork, 1.0, 4.0));
}

}  // namespace

int lanes_for(const DeviceInfo& device, DType dtype) {
  if (dtype == DType::float64) return 4;
  return device.float_lanes >= 16 ? 16 : 8;
}

Tiling::Tiling(const DeviceInfo& device, DType dtype, const Shape& shape, int64_t max_splits) {
  const int64_t lanes = lanes_for(device, dtype);
  const int64_t panel = lanes * panel_vectors(static_cast<int>(lanes));
  const int64_t batches = larger(shape.batches, 1);
  const int64_t rows = larger(shape.rows, 1);
  const int64_t columns = larger(shape.columns, 1);
  const int64_t depth = larger(shape.depth, 1);
  const int64_t budget =
      smaller(static_cast<int64_t>(device.local_memory_bytes), kMaxWorkspaceBytes) /
      item_size(dtype);

  task_columns = even_piece(columns, smaller(kMaxTaskColumns, budget / 128), panel);
  column_tasks = ceil_div(columns, task_columns);
  row_tasks = ceil_div(rows, kMaxTaskRows);

  // Each task packs its own share of both operands, so cut whichever side is still longest.
  const int64_t wanted = ceil_div(wanted_tasks(device, shape), batches);
  splits = 1;
  if (shape.may_split && depth >= 2 * larger(rows, columns)) {
    splits = std::clamp<int64_t>(ceil_div(wanted, row_tasks * column_tasks), 1,
                                 larger(smaller(max_splits, depth / kMinSplitDepth), 1));
  }
  const auto tasks = [&] { return row_tasks * column_tasks * splits; };
  while (tasks() < wanted) {
    if (task_columns > panel && task_columns > 2 * rows / row_tasks) {
      task_columns = round_up(task_columns / 2, panel);
      column_tasks = ceil_div(columns, task_columns);
    } else if (rows / row_tasks >= int64_t{2} * kTileRows) {
      ++row_tasks;
    } else {
      break;
    }
  }
  // A few tasks more than the cores divide would leave most of them idle at the end.
  while (tasks() * batches > device.compute_units && tasks() * batches < 8 * device.compute_units &&
         tasks() * batches % device.compute_units != 0 && rows / row_tasks >= 96) {
    ++row_tasks;
  }
  task_rows = round_up(ceil_div(rows, row_tasks), kTileRows);
  row_tasks = ceil_div(rows, task_rows);
  task_depth = ceil_div(depth, splits);
  splits = ceil_div(depth, task_depth);

  // Copies into the block of A may run a vector past a line. An odd pitch in cache lines keeps
  // the lines of a register tile out of each other's cache sets.
  const auto pitch = [](int64_t length) { return round_up(length, 32) + 16; };
  const int64_t packed_columns = smaller(task_columns, round_up(columns, lanes));
  const int64_t transposed_rows = budget >= 16384 ? 96 : 24;
  block_rows = smaller(shape.a_transposed ? transposed_rows : 24, task_rows);
  const int64_t a_line = shape.a_transposed ? pitch(block_rows) : block_rows;
  const int64_t deepest = (budget - (block_rows * 48)) / (packed_columns + a_line);
  const int64_t most = shape.a_transposed && lanes == 8 ? kMaxTransposedDepth : kMaxBlockDepth;
  block_depth = even_piece(task_depth, smaller(deepest, most), 16);
  if (depth > kLongDepth) {
    passes = ceil_div(task_depth, kPassBlocks * block_depth);
    task_depth = ceil_div(task_depth, passes);
  }
  a_pitch = pitch(shape.a_transposed ? block_rows : block_depth);
  workspace_elements =
      (block_depth * packed_columns) + (a_pitch * (shape.a_transposed ? block_depth : block_rows));
}

Scratch scratch_for(const DeviceInfo& device, DType dtype, const Shape& shape) {
  if (device.schedule == Schedule::gpu) return gpu::scratch_for(device, dtype, shape);
  const auto totals =
      static_cast<std::size_t>(shape.depth > kLongDepth ? shape.totals_bytes(dtype) : 0);
  if (!shape.may_split) return {totals, 0};
  const int64_t bytes = shape.result_bytes(dtype);
  const Tiling tiling(device, dtype, shape, 1 + (kMaxScratchBytes / bytes));
  return {totals, tiling.splits == 1 ? 0 : totals + ((tiling.splits - 1) * bytes)};
}

}  // namespace pyneedle::gemm
