#include "plan/placement.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "base/arithmetic.hpp"

namespace pyneedle::plan {
namespace {

constexpr std::size_t kNone = std::numeric_limits<std::size_t>::max();
// Looking for gaps takes time for each pair of blocks that are live together. With more pairs than
// this, and than so many for each block, blocks are only stacked.
constexpr std::size_t kMostPairs = 400'000;
constexpr std::size_t kMostPairsPerBlock = 128;
// An order that leaves gaps gets more tries, for as long as they visit only so many pairs. Unless
// every byte counts, that is a few, and one more for each so many bytes that are at stake.
constexpr std::size_t kMostRetries = 12;
constexpr std::size_t kLeastRetriedPairs = 2000;
constexpr std::size_t kMostRetriedPairs = 100'000;
constexpr std::size_t kBytesPerPair = 4096;
// One part in so many of the arena.
constexpr std::size_t kGapsNotWorthATry = 256;

struct Block {
  std::size_t index;
  std::size_t bytes;
  std::size_t first = kNone;
  std::size_t last = 0;
  std::size_t pinned_at = kNone;

  [[nodiscard]] double size() const { return static_cast<double>(bytes); }
  [[nodiscard]] double steps() const { return static_cast<double>(last - first + 1); }
};

/// In the order of their first steps.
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
  for (const auto [index, offset] : demand.pinned) blocks.at(index).pinned_at = offset;
  std::erase_if(blocks,
                [](const Block& block) { return block.first == kNone || block.bytes == 0; });
  std::ranges::stable_sort(blocks, {}, &Block::first);
  return blocks;
}

/// By index, the blocks that are live beside each.
struct Neighbours {
  std::vector<std::vector<std::uint32_t>> lists;
  std::size_t pairs = 0;
};

/// Nothing if there are too many.
std::optional<Neighbours> neighbours_of(const std::vector<Block>& blocks, std::size_t count) {
  const auto born_during = [&](auto block) {
    return std::ranges::upper_bound(block, blocks.end(), block->last, {}, &Block::first);
  };
  Neighbours neighbours;
  for (auto block = blocks.begin(); block != blocks.end(); ++block) {
    neighbours.pairs += born_during(block) - block - 1;
  }
  if (neighbours.pairs > std::max(kMostPairs, kMostPairsPerBlock * blocks.size())) {
    return std::nullopt;
  }
  neighbours.lists.resize(count);
  for (auto block = blocks.begin(); block != blocks.end(); ++block) {
    for (auto other = block + 1, end = born_during(block); other != end; ++other) {
      neighbours.lists[block->index].push_back(other->index);
      neighbours.lists[other->index].push_back(block->index);
    }
  }
  return neighbours;
}

/// Puts each block, in turn, in the tightest gap among those that are live beside it.
Placement place_in_gaps(const std::vector<Block>& blocks, const Neighbours& neighbours) {
  Placement placement{std::vector<std::size_t>(neighbours.lists.size())};
  std::vector<std::size_t> ends(neighbours.lists.size());
  std::vector<std::pair<std::size_t, std::size_t>> taken;
  for (const Block& block : blocks) {
    taken.clear();
    for (const std::size_t other : neighbours.lists[block.index]) {
      if (ends[other] > 0) taken.emplace_back(placement.offsets[other], ends[other]);
    }
    std::ranges::sort(taken);
    std::size_t top = 0;
    std::size_t tightest = kNone;
    std::size_t offset = 0;
    for (const auto [start, end] : taken) {
      if (start >= top + block.bytes && start - top < tightest) {
        tightest = start - top;
        offset = top;
      }
      top = std::max(top, end);
    }
    if (tightest == kNone) offset = top;
    if (block.pinned_at != kNone) offset = block.pinned_at;
    placement.offsets[block.index] = offset;
    ends[block.index] = offset + block.bytes;
    placement.bytes = std::max(placement.bytes, ends[block.index]);
  }
  return placement;
}

/// Puts each block, in turn, on top of all that are live beside it. Lives that nest, as those of
/// forward and backward do, leave no gap if the longest come first.
Placement stack(const std::vector<Block>& blocks, std::size_t count) {
  Placement placement{std::vector<std::size_t>(count)};
  // From each of these steps until the next, the height so far.
  std::map<std::size_t, std::size_t> heights{{0, 0}};
  const auto break_at = [&](std::size_t step) {
    return heights.try_emplace(step, std::prev(heights.upper_bound(step))->second).first;
  };
  for (const Block& block : blocks) {
    const auto end = break_at(block.last + 1);
    const auto start = break_at(block.first);
    std::size_t top = 0;
    for (auto run = start; run != end; ++run) top = std::max(top, run->second);
    const std::size_t offset = block.pinned_at != kNone ? block.pinned_at : top;
    heights.erase(std::next(start), end);
    start->second = std::max(top, offset + block.bytes);
    placement.offsets[block.index] = offset;
    placement.bytes = std::max(placement.bytes, start->second);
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
    return block.pinned_at != kNone || placement.offsets[block.index] + block.bytes > limit;
  });
}

}  // namespace

Placement place(const Demand& demand, bool every_byte_counts) {
  // No one order is best. Long lives first suits the nested ones of forward and backward, and the
  // order of birth is perfect for blocks of one size.
  using Rank = std::pair<double, double> (*)(const Block&);
  const Rank ranks[] = {
      [](const Block& block) { return std::pair(-block.size(), -block.steps()); },
      [](const Block& block) { return std::pair(-block.steps(), -block.size()); },
      [](const Block& block) { return std::pair(-block.steps() * block.size(), -block.steps()); },
      [](const Block& block) { return std::pair(-block.size(), static_cast<double>(block.first)); },
  };
  const std::size_t count = demand.block_bytes.size();
  std::vector<Block> blocks = used_blocks(demand);
  const std::size_t least = most_live_bytes(blocks, demand.steps.size());
  const std::size_t enough = least + (every_byte_counts ? 0 : least / kGapsNotWorthATry);
  const std::optional<Neighbours> neighbours = neighbours_of(blocks, count);
  const std::size_t retried_pairs =
      every_byte_counts ? kMostRetriedPairs
                        : std::clamp(least / kBytesPerPair, kLeastRetriedPairs, kMostRetriedPairs);
  const std::size_t retries =
      neighbours ? std::min(kMostRetries, retried_pairs / (1 + neighbours->pairs)) : 0;
  Placement best{{}, kNone};
  for (const Rank rank : ranks) {
    if (best.bytes <= enough) break;
    std::ranges::sort(blocks, {}, [&](const Block& block) {
      return std::tuple(block.pinned_at == kNone, rank(block), block.index);
    });
    for (std::size_t attempt = 0; attempt <= retries && best.bytes > enough; ++attempt) {
      Placement tried = neighbours ? place_in_gaps(blocks, *neighbours) : stack(blocks, count);
      promote(blocks, tried, least);
      if (tried.bytes < best.bytes) best = std::move(tried);
    }
  }
  return best;
}

}  // namespace pyneedle::plan
