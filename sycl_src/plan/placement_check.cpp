// Shares no code with the planner: it plays the steps, and watches the addresses that are in use.

#include <algorithm>
#include <iterator>
#include <map>

#include "base/errors.hpp"
#include "plan/placement.hpp"

namespace pyneedle::plan {

std::size_t check_placement(const Demand& demand, const Placement& placement) {
  std::vector<std::size_t> uses_left(demand.block_bytes.size());
  for (const auto& step : demand.steps) {
    for (const std::size_t block : step) ++uses_left.at(block);
  }
  std::vector<bool> started(uses_left.size());
  std::map<std::size_t, std::size_t> block_at;
  const auto start_of = [&](std::size_t block) { return placement.offsets.at(block); };
  const auto end_of = [&](std::size_t block) {
    return start_of(block) + demand.block_bytes[block];
  };
  const auto padded = [&](std::size_t block) {
    return (demand.block_bytes[block] + kBlockAlignment - 1) / kBlockAlignment * kBlockAlignment;
  };

  std::size_t live = 0;
  std::size_t peak = 0;
  for (std::size_t step = 0; step < demand.steps.size(); ++step) {
    for (const std::size_t block : demand.steps[step]) {
      if (started[block] || demand.block_bytes[block] == 0) continue;
      const auto refuse = [&](const auto&... fault) {
        fail<std::logic_error>("the arena's plan is wrong: at step ", step, ", block ", block,
                               fault...);
      };
      if (start_of(block) % kBlockAlignment != 0) refuse(" is not aligned");
      if (end_of(block) > placement.bytes) refuse(" reaches outside the arena");
      const auto above = block_at.lower_bound(start_of(block));
      if (above != block_at.end() && above->first < end_of(block)) {
        refuse(" overlaps block ", above->second);
      }
      if (above != block_at.begin() && end_of(std::prev(above)->second) > start_of(block)) {
        refuse(" overlaps block ", std::prev(above)->second);
      }
      block_at[start_of(block)] = block;
      started[block] = true;
      live += padded(block);
    }
    peak = std::max(peak, live);
    for (const std::size_t block : demand.steps[step]) {
      if (--uses_left[block] > 0 || !started[block]) continue;
      block_at.erase(start_of(block));
      live -= padded(block);
    }
  }
  return peak;
}

}  // namespace pyneedle::plan
