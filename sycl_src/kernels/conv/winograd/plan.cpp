#include "kernels/conv/winograd/plan.hpp"

#include <algorithm>

namespace pyneedle::winograd {
namespace {

// In floats. The scratch should stay in the last-level cache, and the workspace in L2.
constexpr int64_t kMebibyte = (int64_t{1} << 20) / sizeof(float);
constexpr int64_t kMinScratchCap = 6 * kMebibyte;
constexpr int64_t kMaxScratchCap = 32 * kMebibyte;
constexpr int64_t kMaxWorkspace = kMebibyte / 4;

// Each chunk transforms the weight again, which takes about as long as multiplying a dozen tiles.
constexpr int64_t kMinTiles = 16;
constexpr int64_t kGoodChunkTiles = 64;
// Multiply-adds at the points below which two more launches cost more than is saved.
constexpr int64_t kMinWork = 2'000'000;

// A model of the time, in multiply-adds of float32's tile. Moving one channel of a tile to its
// points, or back, takes this many.
constexpr double kChunkTransformWork = 1370;
constexpr double kBlockTransformWork = 460;
constexpr double kWeightTransformTiles = 12;
// The direct kernel reaches 0.87 of its tile's rate, and the tile of pairs is twice as fast.
constexpr double kPairsRate = 2 * 0.87;

constexpr int64_t kMinTaskTiles = 24;
constexpr int64_t kMaxTaskTiles = 192;
constexpr int64_t kMaxTaskChannels = 24;
constexpr int64_t kMaxBlockDepth = 128;

// Channels times filters. The points of such a weight take 2.25 MiB.
constexpr int64_t kMaxBlockWeight = int64_t{128} * 128;
// The depth of the products of the weight's gradient, which load and store their sums.
constexpr int64_t kGradientBlockTiles = 48;
// The blocks that one task adds up for the weight's gradient. More would drift.
constexpr int64_t kMaxRunBlocks = 128;

bool applies_to(const ConvGeometry& g) {
  const auto plain = [](const ConvAxis& axis) {
    return axis.taps == kTaps && axis.stride == 1 && axis.dilation == 1;
  };
  return plain(g.height) && plain(g.width) && g.groups == 1 && g.channels % kLine == 0 &&
         g.filters % kLine == 0 && g.channels > 0 && g.filters > 0;
}

Plan tiles_of(const ConvGeometry& g, ConvDirection direction) {
  Plan plan{};
  plan.source = {g.height.input, g.width.input, g.channels};
  plan.tiled = {g.height.output, g.width.output, g.filters};
  plan.padding = {g.height.padding, g.width.padding};
  if (direction == ConvDirection::input_gradient) {
    std::swap(plan.source, plan.tiled);
    plan.padding = {kTaps - 1 - g.height.padding, kTaps - 1 - g.width.padding};
  }
  plan.tiles_down = ceil_div(plan.tiled.height, kTile);
  plan.tiles_across = ceil_div(plan.tiled.width, kTile);
  plan.tiles = g.images * plan.tiles_down * plan.tiles_across;
  return plan;
}

bool pays(const Plan& plan) {
  if (plan.tiles < kMinTiles) return false;
  // Tiles that hang over the image's edge cost as much as whole ones.
  const int64_t covered = plan.tiles_down * plan.tiles_across * kTile * kTile;
  return 2 * plan.tiled.height * plan.tiled.width >= covered &&
         plan.tiles >= kMinWork / kPoints / plan.source.channels / plan.tiled.channels;
}

/// Takes all the columns at once if that leaves room for enough tiles. False if too few fit.
bool choose_chunks(Plan& plan, int64_t cap) {
  // On each side, a spare tile and a spare line for each tile cover the layouts' gaps.
  const int64_t depth = plan.source.channels + kLine;
  const int64_t columns = round_up(plan.tiled.channels, plan.panel);
  const int64_t room = cap / kPoints;
  const auto tiles_beside = [&](int64_t width) { return (room / (depth + width + kLine)) - 1; };
  const int64_t most =
      larger(tiles_beside(columns), smaller(kGoodChunkTiles, tiles_beside(plan.panel)));
  if (most < kMinTiles) return false;
  plan.chunk_tiles = gemm::even_piece(plan.tiles, most, 1);
  const int64_t rows = plan.chunk_tiles + 1;
  plan.chunk_columns = gemm::even_piece(columns, (room / rows) - depth - kLine, plan.panel);
  plan.source_elements = kPoints * rows * depth;
  plan.scratch_elements = plan.source_elements + (kPoints * rows * (plan.chunk_columns + kLine));
  return true;
}

/// False if the local memory is too small, or most cores would idle.
bool choose_tasks(Plan& plan, const DeviceInfo& device, ConvDirection direction) {
  const int64_t budget =
      smaller(static_cast<int64_t>(device.local_memory_bytes / sizeof(float)), kMaxWorkspace);
  const bool for_weight = direction == ConvDirection::weight_gradient;
  const int64_t rows = for_weight ? plan.source.channels : plan.chunk_tiles;
  const int64_t least_rows = for_weight ? gemm::kTileRows : kMinTaskTiles;
  const int64_t most_rows =
      for_weight ? smaller(kMaxTaskChannels, ((budget / kPoints) - kLine) / plan.panel)
                 : kMaxTaskTiles;
  const int64_t most_depth = smaller(kMaxBlockDepth, (budget / (kTaps + 1) / plan.panel) - 1);
  if (most_rows < gemm::kTileRows || most_depth < kLine) return false;

  const auto tasks = [&] {
    return ceil_div(rows, plan.task_rows) * (plan.chunk_columns / plan.panel) *
           (for_weight ? 1 : kSide);
  };
  plan.task_rows = gemm::even_piece(rows, most_rows, gemm::kTileRows);
  while (tasks() < 2 * device.compute_units && plan.task_rows > least_rows) {
    plan.task_rows -= gemm::kTileRows;
  }
  plan.block_depth = gemm::even_piece(plan.source.channels, most_depth, kLine);
  plan.workspace_elements = for_weight ? kPoints * ((plan.task_rows * plan.panel) + kLine)
                                       : (kTaps + 1) * ((plan.block_depth * plan.panel) + kLine);
  return 2 * tasks() >= device.compute_units;
}

/// Changes the plan to blocks, if the weight is small and every core gets one.
void choose_blocks(Plan& plan, const DeviceInfo& device, ConvDirection direction, int64_t cap) {
  const int64_t channels = plan.source.channels;
  const int64_t columns = plan.tiled.channels;
  if (channels * columns > kMaxBlockWeight) return;
  const bool for_weight = direction == ConvDirection::weight_gradient;
  // Each block reads the weight's points again, and wider vectors get through them sooner.
  const int64_t tiles = for_weight ? kGradientBlockTiles : gemm::kTileRows * (plan.lanes / 4);
  // As with chunks, a spare tile and spare lines cover the layouts' gaps.
  const int64_t elements =
      (tiles + 1) * (for_weight ? kPoints * (channels + kLine + round_up(columns, plan.panel))
                                : (kPoints + 1) * (larger(channels, columns) + kLine));
  const int64_t splits = for_weight ? device.compute_units : 1;
  const int64_t blocks = plan.tiles / tiles;
  if (elements * sizeof(float) > device.local_memory_bytes ||
      splits * plan.weight_elements() > cap || blocks < 2 * device.compute_units ||
      (for_weight && blocks > kMaxRunBlocks * splits)) {
    return;
  }
  plan.block_tiles = tiles;
  plan.block_elements = elements;
  plan.splits = splits;
  plan.scratch_elements = splits * plan.weight_elements();
}

}  // namespace

std::optional<Plan> plan_for(const DeviceInfo& device, const ConvGeometry& g,
                             ConvDirection direction) {
  if (device.schedule != Schedule::cpu || !applies_to(g)) return std::nullopt;
  Plan plan = tiles_of(g, direction);
  if (!pays(plan)) return std::nullopt;
  const int lanes = gemm::lanes_for(device, DType::float32);
  plan.lanes = lanes;
  plan.panel = smaller(lanes * gemm::panel_vectors(lanes), plan.tiled.channels);
  const int64_t cap =
      std::clamp<int64_t>(device.compute_units * kMebibyte, kMinScratchCap, kMaxScratchCap);
  if (!choose_chunks(plan, cap) || !choose_tasks(plan, device, direction)) return std::nullopt;
  choose_blocks(plan, device, direction, cap);
  return plan;
}

bool beats_pairs(const Plan& plan, const gemm::Shape& product) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double tiles =
      real(plan.tiles) + (kWeightTransformTiles * real(plan.has_blocks() ? 1 : plan.chunks()));
  const double at_points = tiles * real(kPoints * plan.source.channels * plan.tiled.channels);
  const double transforms = (plan.has_blocks() ? kBlockTransformWork : kChunkTransformWork) *
                            real(plan.tiles * (plan.source.channels + plan.tiled.channels));
  return at_points + transforms < real(product.result_size()) * real(product.depth) / kPairsRate;
}

}  // namespace pyneedle::winograd
