#pragma once

#include <compare>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "memory/label.hpp"
#include "memory/upstream.hpp"

namespace pyneedle {

/// One allocation from the driver.
struct Segment {
  std::byte* base;
  std::size_t bytes;
  UsmKind kind;
  bool for_small_blocks;
  /// Orders segments by age, so that placement does not depend on the driver's addresses.
  std::uint64_t serial;
};

/// How segments are divided into used and free blocks: best fit, split and merge. Not locked.
class BlockMap {
 public:
  struct Block {
    Segment segment;
    std::size_t offset;
    std::size_t bytes;
    bool used;
    // Of a used block; the pool sets them.
    std::uint64_t id;
    std::size_t requested;
    Label label;
  };
  using Handle = std::list<Block>::iterator;

  struct Request {
    std::size_t bytes;
    UsmKind kind;
    bool small;
    std::size_t max_segment_bytes;
  };

  /// Takes the smallest free block that serves `request`, if there is one.
  std::optional<Handle> take(const Request& request);

  /// Adds a segment, and takes its first `bytes`.
  Handle add_and_take(const Segment& segment, std::size_t bytes);

  void give_back(Handle block);

  /// Removes wholly free segments, oldest first, until they sum to `bytes` or none is left.
  std::vector<Segment> remove_free_segments(std::size_t bytes);

  [[nodiscard]] std::size_t largest_free_block() const;
  [[nodiscard]] const std::list<Block>& blocks() const { return blocks_; }

 private:
  struct FreeKey {
    UsmKind kind;
    bool small;
    std::size_t bytes;
    std::size_t serial;
    std::size_t offset;
    auto operator<=>(const FreeKey&) const = default;
  };

  static FreeKey key_of(const Block& block);
  Handle use_front(Handle block, std::size_t bytes);

  std::list<Block> blocks_;  // by segment, then by offset
  std::map<FreeKey, Handle> free_;
};

}  // namespace pyneedle
