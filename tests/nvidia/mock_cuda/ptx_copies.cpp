// cp.async. A copy spoils its target when it starts, and arrives only when it is waited for, so a
// kernel that reads it early, or that overwrites what another warp still reads, gets garbage.
#include <algorithm>

#include "memory.hpp"
#include "ptx_handlers.hpp"

namespace mock_cuda::ptx {

void locate_copy_targets(const Step& step, Warp& warp, Lanes lanes) {
  warp.copies.targets = locate(step, warp, lanes, kCopyBytes, Access::write);
}

void start_copy(const Step& step, Warp& warp, Lanes lanes) {
  const Row& counts = warp.registers.row(step.rows[1]);
  Lanes reading = 0;
  for (const unsigned lane : EachLane{lanes}) {
    if (static_cast<uint32_t>(counts[lane]) != 0) reading |= Lanes{1} << lane;
  }
  const Places sources =
      reading == 0 ? Places{} : locate(step, warp, reading, kCopyBytes, Access::read);
  for (const unsigned lane : EachLane{lanes}) {
    PendingCopy copy{warp.copies.targets[lane], warp.copies.open_group[lane]};
    const unsigned count = std::min<unsigned>(static_cast<uint32_t>(counts[lane]), kCopyBytes);
    std::copy_n(sources[lane], count, copy.bytes.begin());
    std::fill_n(copy.target, kCopyBytes, kGarbage);
    warp.copies.pending[lane].push_back(copy);
  }
}

void commit_copies(const Step&, Warp& warp, Lanes lanes) {
  for (const unsigned lane : EachLane{lanes}) ++warp.copies.open_group[lane];
}

void wait_for_copies(const Step& step, Warp& warp, Lanes lanes) {
  for (const unsigned lane : EachLane{lanes}) {
    const uint64_t recent = static_cast<uint32_t>(warp.registers.row(step.rows[0])[lane]);
    std::deque<PendingCopy>& pending = warp.copies.pending[lane];
    while (!pending.empty() && pending.front().group + recent < warp.copies.open_group[lane]) {
      std::ranges::copy(pending.front().bytes, pending.front().target);
      pending.pop_front();
    }
  }
}

}  // namespace mock_cuda::ptx
