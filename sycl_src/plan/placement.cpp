#include "plan/placement.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/arithmetic.hpp"

namespace pyneedle::plan {
namespace {

constexpr std::size_t kNone = std::numeric_limits<std::size_t>::max();

struct Block {
  std::size_t index;
  std::size_t bytes;
  std::size_t first = kNone;
  std::size_t last = 0;
  std::size_t offset = 0;

  [[nodiscard]] double size() const { return static_cast<double>(bytes); }
  [[nodiscard]] double steps() const { return static_cast<double>(last - first + 1); }
};

std::vector<Block> used_blocks(const Demand& demand) {
  std::vector<Block> blocks;
  blocks.reserve(demand.block_bytes.size());
  for (const std::size_t bytes : demand.block_bytes) {
    blocks.push_back({blocks.size(), round_up(bytes, kBlockAlignment)});
  }
  for (std::size_t step = 0; step < demand.steps.size(); ++step) {
    for (const std::size_t index : demand.steps[step]) {
      Block& block = blocks.at(index);
      block.first = std::min(block.first, step);
      block.last = step;
    }
  }
  std::erase_if(blocks,
                [](const Block& block) { return block.first == kNone || block.bytes == 0; });
  return blocks;
}

/// Puts each block, in turn, in the tightest gap among those that are live beside it.
Placement place_in_order(const std::vector<Block>& blocks, std::size_t count) {
  Placement placement{std::vector<std::size_t>(count)};
  std::vector<Block> by_offset;
  for (Block block : blocks) {
    std::size_t top = 0;
    std::size_t tightest = kNone;
    for (const Block& other : by_offset) {
      if (other.last < block.first || block.last < other.first) continue;
      if (other.offset >= top + block.bytes && other.offset - top < tightest) {
        tightest = other.offset - top;
        block.offset = top;
      }
      top = std::max(top, other.offset + other.bytes);
    }
    if (tightest == kNone) block.offset = top;
    by_offset.insert(std::ranges::upper_bound(by_offset, block.offset, {}, &Block::offset), block);
    placement.offsets[block.index] = block.offset;
    placement.bytes = std::max(placement.bytes, block.offset + block.bytes);
  }
  return placement;
}

std::size_t most_live_bytes(const std::vector<Block>& blocks, std::size_t steps) {
  std::vector<std::size_t> born(steps);
  std::vector<std::size_t> dying(steps);
  for (const Block& block : blocks) {
    born[block.first] += block.bytes;
    dying[block.last] += block.bytes;
  }
  std::size_t live = 0;
  std::size_t most = 0;
  for (std::size_t step = 0; step < steps; ++step) {
    most = std::max(most, live + born[step]);
    live += born[step] - dying[step];
  }
  return most;
}

/// Moves the blocks that `placement` puts above `limit` to the front, where they choose first.
void promote(std::vector<Block>& order, const Placement& placement, std::size_t limit) {
  std::ranges::stable_partition(order, [&](const Block& block) {
    return placement.offsets[block.index] + block.bytes > limit;
  });
}

}  // namespace

Placement place(const Demand& demand) {
  // No one order is best. Long lives first suits the nested ones of forward and backward, and the
  // order of birth is perfect for blocks of one size.
  using Rank = std::pair<double, double> (*)(const Block&);
  const Rank ranks[] = {
      [](const Block& block) { return std::pair(-block.size(), -block.steps()); },
      [](const Block& block) { return std::pair(-block.steps(), -block.size()); },
      [](const Block& block) { return std::pair(-block.steps() * block.size(), -block.steps()); },
      [](const Block& block) { return std::pair(-block.size(), static_cast<double>(block.first)); },
  };
  std::vector<Block> blocks = used_blocks(demand);
  const std::size_t least = most_live_bytes(blocks, demand.steps.size());
  // An order that leaves gaps gets some more tries. Each takes time in the square of the blocks.
  constexpr std::size_t kMostRetries = 12;
  constexpr std::size_t kMostPairs = 1'000'000;
  const std::size_t retries =
      std::min(kMostRetries, kMostPairs / (1 + (blocks.size() * blocks.size())));
  Placement best{{}, kNone};
  for (const Rank rank : ranks) {
    std::ranges::sort(blocks, {},
                      [&](const Block& block) { return std::pair(rank(block), block.index); });
    for (std::size_t attempt = 0; attempt <= retries && best.bytes > least; ++attempt) {
      Placement tried = place_in_order(blocks, demand.block_bytes.size());
      promote(blocks, tried, least);
      if (tried.bytes < best.bytes) best = std::move(tried);
    }
  }
  return best;
}

}  // namespace pyneedle::plan
