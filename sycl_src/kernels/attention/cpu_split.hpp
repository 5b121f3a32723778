#pragma once

// How the CPU's backward pass fills the cores when there are too few heads of keys.

#include <cstdint>

namespace pyneedle::attn {

/// The parts into which a group of heads' queries, and its keys, are dealt out. A task takes one
/// part of each. Every part of the queries leaves its own gradient of the keys and values, and
/// every part of the keys its own gradient of the queries, which are then added up in order. So
/// that memory grows only with the square root of the tasks.
struct Split {
  std::int64_t queries = 1;
  std::int64_t keys = 1;

  [[nodiscard]] constexpr std::int64_t parts() const { return queries * keys; }
};

/// Each group multiplies so many panels of queries with so many blocks of keys.
struct BackwardWork {
  std::int64_t groups;
  std::int64_t panels;
  std::int64_t blocks;
};

/// More workers than cores, so that a delayed one holds up little.
inline constexpr std::int64_t kWorkersPerCore = 4;

bool fills_cores(std::int64_t tasks, std::int64_t cores);

/// The split that should end soonest.
Split choose_split(const BackwardWork& work, std::int64_t cores);

/// For tests: splits as if every device had so many cores, or with 0, as many as it has.
void split_for_cores(std::int64_t cores);

}  // namespace pyneedle::attn
