#include "kernels/gemm/cpu_tiling.hpp"

#include <bit>
#include <cmath>

#include "kernels/gemm/gpu_tiling.hpp"

namespace pyneedle::gemm {
namespace {

constexpr int64_t kMaxWorkspaceBytes = int64_t{4} << 20;
constexpr int64_t kMinPanelBytes = int64_t{128} << 10;
constexpr int64_t kMaxPanelBytes = int64_t{1} << 20;
constexpr int64_t kMaxScratchBytes = int64_t{8} << 20;
constexpr int64_t kMaxTaskRows = 2112;
constexpr int64_t kMaxStagedRows = 1056;
constexpr int64_t kMinBlockWords = 256;
constexpr int64_t kMaxBlockWords = 576;
constexpr int64_t kMinSplitDepth = 512;
// A task adds its blocks one after another. Beyond this depth that would drift.
constexpr int64_t kLongDepth = int64_t{1} << 17;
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

/// Copies may run a vector past a line. An odd pitch in cache lines keeps the lines of a register
/// tile out of each other's cache sets.
int64_t padded(int64_t length) { return round_up(length, 32) + 16; }

/// Half of a thread's share of L2. The rest is left to the A and the sums that stream through it.
int64_t panel_bytes(const DeviceInfo& device) {
  return std::clamp(device.l2_bytes / 2, kMinPanelBytes, kMaxPanelBytes);
}

/// The largest blocks that suit the caches, in words.
///
/// For each multiply-add, 1 / columns words of A come from further away, and 2 / depth words of
/// sums. That is least if the depth is twice the columns. A tile's rows of A fit half of L1.
struct Blocks {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  /// What is left of the workspace for staged sums.
  int64_t spare;

  Blocks(const DeviceInfo& device, const TileKind& kind, const Shape& shape) {
    const int64_t panel = int64_t{kind.lanes} * panel_vectors(kind.lanes);
    const int64_t room =
        smaller(static_cast<int64_t>(device.local_memory_bytes), kMaxWorkspaceBytes) /
        kind.word_bytes;
    // This must not depend on `stages`, so that a chain changes no float32 sum's order.
    const int64_t packing = is_narrow(shape.factors) ? room / 2 : room / 4 * 3;
    const int64_t panels = smaller(panel_bytes(device) / kind.word_bytes, packing);
    const auto side = static_cast<std::uint64_t>(std::sqrt(1.5 * static_cast<double>(panels)));
    columns =
        even_piece(larger(shape.columns, 1), static_cast<int64_t>(std::bit_floor(side)), panel);
    if (shape.a_transposed) {
      rows = packing >= 16384 ? kMaxTransposedRows : 24;
    } else {
      // A short block is still in L1 when it is used. Under few columns, its overhead would show.
      rows = columns > 128 ? 12 : 24;
    }
    const int64_t tile_rows = shape.a_transposed ? group_rows(kind.lanes) : kTileRows;
    const int64_t in_l1 = device.l1_bytes / 2 / (tile_rows * kind.word_bytes);
    depth = std::min({panels / columns, (packing - (rows * 48)) / (columns + rows),
                      std::clamp(in_l1, kMinBlockWords, kMaxBlockWords)});
    depth = larger(depth / 16, 1) * 16;
    spare = room - (depth * (columns + rows)) - (rows * 48);
  }
};

}  // namespace

int lanes_for(const DeviceInfo& device, DType dtype) {
  if (dtype == DType::float64) return 4;
  return device.float_lanes >= 16 ? 16 : 8;
}

Tiling::Tiling(const DeviceInfo& device, const TileKind& kind, const Shape& shape,
               int64_t max_splits) {
  const Blocks blocks(device, kind, shape);
  const int64_t panel = int64_t{kind.lanes} * panel_vectors(kind.lanes);
  const int64_t deepest = blocks.depth * kind.terms;
  const bool is_long = shape.depth > kLongDepth;
  settles = is_long && kind.stages;
  int64_t most_rows = kMaxTaskRows;
  if (kind.stages && shape.depth > deepest) {
    const int64_t fit = ((blocks.spare / padded(blocks.columns)) - 1) / (settles ? 2 : 1);
    most_rows = smaller(larger(fit / kTileRows, 1) * kTileRows, kMaxStagedRows);
  }
  task_columns = blocks.columns;
  cut_into_tasks(device, shape, panel, most_rows, max_splits);

  block_rows = smaller(blocks.rows, task_rows);
  block_depth = even_piece(task_depth, deepest, int64_t{16} * kind.terms);
  if (is_long && !kind.stages) {
    passes = ceil_div(task_depth, kRunBlocks * block_depth);
    task_depth = ceil_div(task_depth, passes);
  }
  const int64_t tiles = block_rows / kTileRows * (task_columns / panel);
  prefetch_depth = round_up(ceil_div(block_depth, tiles), shape.a_transposed ? 1 : 32);
  lay_out(kind, shape);
}

void Tiling::cut_into_tasks(const DeviceInfo& device, const Shape& shape, int64_t panel,
                            int64_t most_rows, int64_t max_splits) {
  const int64_t batches = larger(shape.batches, 1);
  const int64_t rows = larger(shape.rows, 1);
  const int64_t columns = larger(shape.columns, 1);
  const int64_t depth = larger(shape.depth, 1);
  column_tasks = ceil_div(columns, task_columns);
  row_tasks = ceil_div(rows, most_rows);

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
}

void Tiling::lay_out(const TileKind& kind, const Shape& shape) {
  const int64_t words = block_depth / kind.terms;
  const int64_t group = group_rows(kind.lanes);
  const int64_t columns = smaller(task_columns, round_up(larger(shape.columns, 1), kind.lanes));
  a_start = words * columns;
  a_pitch = padded(shape.a_transposed ? words * group : words);
  sums_start =
      a_start + (a_pitch * (shape.a_transposed ? ceil_div(block_rows, group) : block_rows));
  sums_pitch = padded(columns);
  const int64_t sums_rows = (carries() ? task_rows : kTileRows) * (settles ? 2 : 1);
  workspace_elements = sums_start + (kind.stages ? (1 + sums_rows) * sums_pitch : 0);
}

Scratch scratch_for(const DeviceInfo& device, DType dtype, const Shape& shape) {
  if (device.schedule == Schedule::gpu) return gpu::scratch_for(device, dtype, shape);
  const bool stages = is_narrow(dtype) || is_narrow(shape.factors);
  const DType sums = computed_in(dtype);
  const auto totals =
      static_cast<std::size_t>(shape.depth > kLongDepth && !stages ? shape.totals_bytes(sums) : 0);
  if (!shape.may_split) return {totals, 0};
  const int64_t bytes = shape.result_bytes(sums);
  // The first split goes to the result itself, unless the sums are staged.
  const int64_t in_result = stages ? 0 : 1;
  const Tiling tiling(device, {item_size(sums), lanes_for(device, sums), 1, stages}, shape,
                      in_result + (kMaxScratchBytes / bytes));
  return {totals, tiling.splits == 1 ? 0 : totals + ((tiling.splits - in_result) * bytes)};
}

}  // namespace pyneedle::gemm
