#include "kernels/gemm/gpu_tiling.hpp"

#include <atomic>
#include <limits>

namespace pyneedle::gemm::gpu {
namespace {

constexpr int64_t kMinSplitDepth = 64;

// Every run ends in a store, so runs are short only where the depth is longer than is usual.
constexpr int64_t kLongDepth = int64_t{1} << 19;
constexpr int64_t kUsualRun = 4096;
constexpr int64_t kShortRun = 512;

// Costs are in cycles of one compute unit.
constexpr double kMultiplyAddsPerCycle = 128;
constexpr double kLaunchCycles = 7000;
constexpr double kPartialSumsPerCycle = 1.5;
// With this many work-items, a compute unit waits for memory as long as it works.
constexpr double kHalfBusyMembers = 40;

constexpr int kNotForced = -1;
std::atomic<int> forced_tile = kNotForced;
std::atomic<int64_t> forced_splits = 1;

Tiling cut(const Shape& shape, std::span<const Tile> tiles, int index, int64_t splits) {
  const Tile& tile = tiles[index];
  const int64_t depth = larger(shape.depth, 1);
  const int64_t task_depth = round_up(ceil_div(depth, splits), tile.depth);
  return {index, ceil_div(shape.rows, tile.rows), ceil_div(shape.columns, tile.columns),
          ceil_div(depth, task_depth), task_depth};
}

double estimated_cycles(const DeviceInfo& device, const Shape& shape, const Tile& tile,
                        const Tiling& tiling) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const int64_t in_turn = larger(ceil_div(tiling.tasks(shape), device.compute_units), 1);
  const double members = real(smaller(in_turn, tile.resident) * tile.members());
  const double rate =
      kMultiplyAddsPerCycle * tile.efficiency * members / (members + kHalfBusyMembers);
  const double product = real(in_turn * tile.rows * tile.columns) *
                         (real(tiling.task_depth) + tile.overhead_depth) / rate;
  if (tiling.splits == 1) return product;
  const double partial_sums = real(shape.batches * shape.rows * shape.columns * tiling.splits);
  return product + kLaunchCycles +
         (partial_sums / (kPartialSumsPerCycle * real(device.compute_units)));
}

}  // namespace

Tiling choose_tiling(const DeviceInfo& device, std::span<const Tile> tiles, const Shape& shape,
                     SplitRange splits) {
  const auto count = static_cast<int>(tiles.size());
  const auto fits = [&](int tile) {
    return tile < count && (tiles[tile].general || !shape.ragged);
  };
  const auto allowed = [&](int64_t wanted) {
    return larger(smaller(wanted, splits.most), splits.least);
  };
  if (const int tile = forced_tile; tile != kNotForced) {
    return cut(shape, tiles, fits(tile) ? tile : 0, allowed(forced_splits));
  }
  splits.most = smaller(splits.most, shape.depth / kMinSplitDepth);

  Tiling best{};
  double least = std::numeric_limits<double>::infinity();
  for (int tile = 0; tile < count; ++tile) {
    if (!fits(tile)) continue;
    const int64_t tasks = larger(cut(shape, tiles, tile, 1).tasks(shape), 1);
    // The splits worth trying are those that just give every compute unit so many tasks.
    for (int64_t each = 0, tried = 0; each <= 4; ++each) {
      const int64_t parts = allowed(each * device.compute_units / tasks);
      if (parts == tried) continue;
      tried = parts;
      const Tiling tiling = cut(shape, tiles, tile, parts);
      const double cycles = estimated_cycles(device, shape, tiles[tile], tiling);
      if (cycles < least) {
        best = tiling;
        least = cycles;
      }
    }
  }
  return best;
}

Tiling choose_tiling(const DeviceInfo& device, DType dtype, const Shape& shape,
                     int64_t max_splits) {
  const std::span tiles(kTiles, dtype == DType::float64 ? 1 : kTileCount);
  return choose_tiling(device, tiles, shape, {1, max_splits});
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
