#include "kernels/gemm/gpu_tiling.hpp"

#include <atomic>
#include <limits>

namespace pyneedle::gemm::gpu {
namespace {

constexpr int64_t kMaxScratchBytes = int64_t{32} << 20;
constexpr int64_t kMinSplitDepth = 64;

// Every run ends in a store, so runs are short only where the depth is longer than is usual.
constexpr int64_t kLongDepth = int64_t{1} << 19;
constexpr int64_t kUsualRun = 4096;
constexpr int64_t kShortRun = 512;

// Costs are in cycles of one compute unit.
constexpr double kMultiplyAddsPerCycle = 128;
constexpr double kLaunchCycles = 7000;
constexpr double kPartialSumsPerCycle = 1.5;
// Filling the pipeline and storing a tile cost as much as this much more depth.
constexpr double kTaskOverheadDepth = 32;
// With this many work-items, a compute unit waits for memory as long as it works.
constexpr double kHalfBusyMembers = 40;

constexpr int kNotForced = -1;
std::atomic<int> forced_tile = kNotForced;
std::atomic<int64_t> forced_splits = 1;

Tiling cut(const Shape& shape, int index, int64_t splits) {
  const Tile& tile = kTiles[index];
  const int64_t depth = larger(shape.depth, 1);
  const int64_t task_depth = round_up(ceil_div(depth, splits), tile.depth);
  return {index, ceil_div(shape.rows, tile.rows), ceil_div(shape.columns, tile.columns),
          ceil_div(depth, task_depth), task_depth};
}

double estimated_cycles(const DeviceInfo& device, const Shape& shape, const Tiling& tiling) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const Tile& tile = kTiles[tiling.tile];
  const int64_t tasks = shape.batches * tiling.row_tasks * tiling.column_tasks * tiling.splits;
  const int64_t in_turn = larger(ceil_div(tasks, device.compute_units), 1);
  const double members = real(smaller(in_turn, tile.resident) * tile.members());
  const double rate =
      kMultiplyAddsPerCycle * tile.efficiency * members / (members + kHalfBusyMembers);
  const double product = real(in_turn * tile.rows * tile.columns) *
                         (real(tiling.task_depth) + kTaskOverheadDepth) / rate;
  if (tiling.splits == 1) return product;
  const double partial_sums = real(shape.batches * shape.rows * shape.columns * tiling.splits);
  return product + kLaunchCycles +
         (partial_sums / (kPartialSumsPerCycle * real(device.compute_units)));
}

}  // namespace

Tiling choose_tiling(const DeviceInfo& device, DType dtype, const Shape& shape,
                     int64_t max_splits) {
  const auto fits = [&](int tile) {
    return dtype == DType::float64 ? tile == 0 : kTiles[tile].general || !shape.ragged;
  };
  max_splits = larger(max_splits, 1);
  if (const int tile = forced_tile; tile != kNotForced) {
    return cut(shape, fits(tile) ? tile : 0, smaller(forced_splits, max_splits));
  }
  max_splits = smaller(max_splits, larger(shape.depth / kMinSplitDepth, 1));

  Tiling best{};
  double least = std::numeric_limits<double>::infinity();
  for (int tile = 0; tile < kTileCount; ++tile) {
    if (!fits(tile)) continue;
    const Tiling whole = cut(shape, tile, 1);
    const int64_t tasks = larger(shape.batches * whole.row_tasks * whole.column_tasks, 1);
    // The splits worth trying are those that just give every compute unit so many tasks.
    for (int64_t each = 0, tried = 0; each <= 4; ++each) {
      const int64_t splits =
          std::clamp<int64_t>(each * device.compute_units / tasks, 1, max_splits);
      if (splits == tried) continue;
      tried = splits;
      const Tiling tiling = cut(shape, tile, splits);
      if (const double cycles = estimated_cycles(device, shape, tiling); cycles < least) {
        best = tiling;
        least = cycles;
      }
    }
  }
  return best;
}

int64_t longest_run(const Shape& shape) { return shape.depth > kLongDepth ? kShortRun : kUsualRun; }

Scratch scratch_for(const DeviceInfo& device, DType dtype, const Shape& shape) {
  const int64_t bytes = shape.result_bytes(dtype);
  const int64_t splits = choose_tiling(device, dtype, shape, kMaxScratchBytes / bytes).splits;
  const auto totals =
      static_cast<std::size_t>(shape.depth > kLongDepth ? shape.totals_bytes(dtype) : 0);
  return {totals, splits == 1 ? 0 : totals + (splits * bytes)};
}

void force_tiling(std::optional<ForcedTiling> forced) {
  if (forced && (forced->tile < 0 || forced->tile >= kTileCount || forced->splits < 1)) {
    fail("there are ", kTileCount, " tiles, and a product has at least one split");
  }
  forced_splits = forced ? forced->splits : 1;
  forced_tile = forced ? forced->tile : kNotForced;
}

}  // namespace pyneedle::gemm::gpu
