#include "memory/block_map.hpp"

#include <algorithm>

namespace pyneedle {

BlockMap::FreeKey BlockMap::key_of(const Block& block) {
  const Segment& segment = block.segment;
  return {segment.kind, segment.for_small_blocks, block.bytes, segment.serial, block.offset};
}

std::optional<BlockMap::Handle> BlockMap::take(const Request& request) {
  auto entry = free_.lower_bound({request.kind, request.small, request.bytes, 0, 0});
  for (; entry != free_.end(); ++entry) {
    const auto [key, block] = *entry;
    if (key.kind != request.kind || key.small != request.small) break;
    if (key.bytes > request.max_segment_bytes) break;
    if (block->segment.bytes > request.max_segment_bytes) continue;
    free_.erase(entry);
    return use_front(block, request.bytes);
  }
  return std::nullopt;
}

BlockMap::Handle BlockMap::add_and_take(const Segment& segment, std::size_t bytes) {
  return use_front(blocks_.insert(blocks_.end(), {segment, 0, segment.bytes, false}), bytes);
}

BlockMap::Handle BlockMap::use_front(Handle block, std::size_t bytes) {
  if (block->bytes > bytes) {
    const auto rest = blocks_.insert(
        std::next(block), {block->segment, block->offset + bytes, block->bytes - bytes, false});
    free_.emplace(key_of(*rest), rest);
    block->bytes = bytes;
  }
  block->used = true;
  return block;
}

void BlockMap::give_back(Handle block) {
  const auto absorb = [&](Handle neighbour) {
    if (neighbour->used) return;
    free_.erase(key_of(*neighbour));
    block->offset = std::min(block->offset, neighbour->offset);
    block->bytes += neighbour->bytes;
    blocks_.erase(neighbour);
  };
  if (block->offset + block->bytes < block->segment.bytes) absorb(std::next(block));
  if (block->offset > 0) absorb(std::prev(block));
  block->used = false;
  free_.emplace(key_of(*block), block);
}

std::vector<Segment> BlockMap::remove_free_segments(std::size_t bytes) {
  std::vector<Segment> removed;
  std::size_t total = 0;
  for (auto block = blocks_.begin(); block != blocks_.end() && total < bytes;) {
    if (block->used || block->bytes != block->segment.bytes) {
      ++block;
      continue;
    }
    removed.push_back(block->segment);
    total += block->bytes;
    free_.erase(key_of(*block));
    block = blocks_.erase(block);
  }
  return removed;
}

std::size_t BlockMap::largest_free_block() const {
  std::size_t largest = 0;
  for (const auto& entry : free_) largest = std::max(largest, entry.first.bytes);
  return largest;
}

}  // namespace pyneedle
