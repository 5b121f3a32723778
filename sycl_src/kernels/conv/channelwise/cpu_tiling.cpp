#include "kernels/conv/channelwise/cpu_tiling.hpp"

namespace pyneedle::channelwise::cpu {
namespace {

constexpr int64_t kMaxWorkspaceBytes = int64_t{256} << 10;
constexpr int64_t kGoodCopyBytes = int64_t{20} << 10;  // stays in L1 beside the weights
constexpr int64_t kMaxSplits = 256;

/// Of the phase with the most positions and taps, for the input's gradient.
PatchAxis longest_window(const ConvAxis& axis, bool is_backward) {
  if (!is_backward) return patch_axis(axis);
  const int64_t period = axis.tap_period();
  return {.positions = ceil_div(axis.input, axis.stride),
          .taps = ceil_div(axis.taps, period),
          .step = 1,
          .tap_step = period * axis.dilation / axis.stride};
}

/// A cache line, unless half of one leaves far fewer lanes idle.
int64_t lanes_for(DType dtype, int64_t span) {
  return dtype == DType::float64 || (span <= 40 && round_up(span, 8) % 16 != 0) ? 8 : 16;
}

}  // namespace

Tiling::Tiling(const DeviceInfo& device, DType dtype, const ConvGeometry& g,
               ConvDirection direction) {
  const Channels channels(g, direction);
  shares_sources = channels.results >= 6 || (channels.groups == 1 && !channels.is_depthwise());
  span = shares_sources ? channels.results : channels.all_results();
  lanes = lanes_for(dtype, span);
  span_strips = ceil_div(span, lanes);
  strips = span_strips * (channels.all_results() / span);

  const PatchAxis height = longest_window(g.height, channels.is_backward);
  const PatchAxis width = longest_window(g.width, channels.is_backward);
  terms = height.taps * width.taps * channels.sources;
  choose_tile(height, width, channels.sources * (shares_sources ? 1 : lanes), item_size(dtype));
  if (channels.is_backward) {
    phases_down = smaller(g.height.stride, g.height.input);
    phases_across = smaller(g.width.stride, g.width.input);
  }
  tiles = g.images * phases_down * phases_across * tiles_down * tiles_across;

  // Beside the copy lies a strip of the weights, or of the output's gradient.
  const bool for_weight = direction == ConvDirection::weight_gradient;
  const int64_t fixed = copy_elements + (lanes * (for_weight ? rows * columns : terms));
  is_in_place = !for_weight && channels.is_depthwise() && terms <= kMaxTapsInPlace;
  if (is_in_place) strip_elements = lanes * terms;
  if (for_weight) {
    strip_elements = 2 * lanes * round_up(terms, sums_for(lanes * item_size(dtype), true));
  }
  const int64_t budget =
      smaller(static_cast<int64_t>(device.local_memory_bytes), kMaxWorkspaceBytes) /
      item_size(dtype);
  fits = fixed + strip_elements <= budget;
  const int64_t shares = ceil_div<int64_t>(4 * device.compute_units, tiles);
  const int64_t most = (budget - fixed) / larger(strip_elements, 1);
  task_strips = gemm::even_piece(strips, smaller(most, ceil_div(strips, shares)), 1);
  strip_tasks = ceil_div(strips, task_strips);
  workspace_elements = fixed + (task_strips * strip_elements);
}

/// The largest tile whose copy stays in L1, unless the copy would then be mostly margin.
void Tiling::choose_tile(const PatchAxis& height, const PatchAxis& width, int64_t pixel_elements,
                         int64_t item) {
  const auto elements = [&](int64_t down, int64_t across) {
    constexpr int64_t kFar = 1 << 20;  // past any budget, and safe from overflow
    return smaller(reach(height, down), kFar) * smaller(reach(width, across), kFar) *
           pixel_elements;
  };
  const auto least = [](const PatchAxis& axis) { return larger(reach(axis, 1) / axis.step, 6); };
  const int64_t good = kGoodCopyBytes / item;
  rows = smaller(least(height), smaller(height.positions, kMaxTilePixels / 16));
  columns = smaller(width.positions, kMaxTilePixels / rows);
  while (columns > 2 * least(width) && elements(rows, columns) > good) --columns;
  columns = gemm::even_piece(width.positions, columns, 1);
  while ((rows + 1) * columns <= kMaxTilePixels && elements(rows + 1, columns) <= good) ++rows;
  rows = gemm::even_piece(height.positions, rows, 1);
  tiles_down = ceil_div(height.positions, rows);
  tiles_across = ceil_div(width.positions, columns);
  // Copies may run a vector past their end.
  copy_elements = round_up(elements(rows, columns), 16) + 16;
}

bool fits(const DeviceInfo& device, DType dtype, const ConvGeometry& g, ConvDirection direction) {
  return Tiling(device, dtype, g, direction).fits;
}

int64_t wanted_splits(const DeviceInfo& device, DType dtype, const ConvGeometry& g) {
  const Tiling tiling(device, dtype, g, ConvDirection::weight_gradient);
  const int64_t wanted = ceil_div<int64_t>(4 * device.compute_units, tiling.strip_tasks);
  return smaller(smaller(wanted, tiling.tiles), kMaxSplits);
}

}  // namespace pyneedle::channelwise::cpu
