#include "kernels/gemm/tensor_tiling.hpp"

namespace pyneedle::gemm::tensor {
namespace {

/// The most depth that a member adds up in its registers, even if there is no room for scratch.
constexpr int64_t kLongestRun = int64_t{1} << 17;
/// With room, it adds to a sum only so often. Tensor cores add a whole step of the depth at once.
constexpr int64_t kUsualAdditions = 2048;

int64_t least_splits(const Shape& shape) { return larger(ceil_div(shape.depth, kLongestRun), 1); }

int64_t usual_run(Device& device, DType factors) {
  return kUsualAdditions * (path(device) == Path::native ? 2 * run_for(factors) : 1);
}

std::span<const gpu::Tile> tiles_for(Device& device, DType factors) {
  if (!is_narrow(factors)) return kTf32Tiles;
  const std::span<const gpu::Tile> tiles = kNarrowTiles;
  if (path(device) == Path::failed) return tiles.first(1);
  // The largest tile's twin needs more registers than other GPUs have. A CPU runs it for tests.
  return path(device) == Path::twin && device.info().kind != "cpu" ? tiles.first(2) : tiles;
}

}  // namespace

gpu::Tiling choose_tiling(Device& device, DType factors, const Shape& shape, int64_t max_splits) {
  const int64_t wanted = smaller(ceil_div(shape.depth, usual_run(device, factors)), max_splits);
  return gpu::choose_tiling(device.info(), tiles_for(device, factors), shape,
                            {larger(least_splits(shape), wanted), max_splits});
}

Scratch scratch_for(Device& device, DType factors, const Shape& shape) {
  const int64_t bytes = shape.result_bytes(DType::float32);
  const auto for_splits = [&](int64_t splits) {
    // In whole cache lines, since the float32 product may take the least of it for its totals.
    return static_cast<std::size_t>(splits == 1 ? 0 : round_up(splits * bytes, 64));
  };
  return {for_splits(least_splits(shape)),
          for_splits(choose_tiling(device, factors, shape, gpu::kMaxScratchBytes / bytes).splits)};
}

}  // namespace pyneedle::gemm::tensor
