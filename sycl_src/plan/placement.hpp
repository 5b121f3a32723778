#pragma once

// Where blocks with known lifetimes lie in one arena. It knows nothing of devices or launches.

#include <cstddef>
#include <map>
#include <vector>

namespace pyneedle::plan {

inline constexpr std::size_t kBlockAlignment = 256;

/// A block is live from the first step that uses it to the last.
struct Demand {
  std::vector<std::size_t> block_bytes;
  /// For each step, the blocks that it uses.
  std::vector<std::vector<std::size_t>> steps;
  /// By block, the offsets that are not to be chosen.
  std::map<std::size_t, std::size_t> pinned;
};

struct Placement {
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
};

Placement place(const Demand& demand, bool every_byte_counts = true);

/// Proves that every live block is aligned, inside the arena and clear of the others, or throws.
/// Returns the most bytes that are live at once, below which no arena can be.
std::size_t check_placement(const Demand& demand, const Placement& placement);

}  // namespace pyneedle::plan
