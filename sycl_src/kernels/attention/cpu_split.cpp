#include "kernels/attention/cpu_split.hpp"

#include <atomic>

#include "base/arithmetic.hpp"

namespace pyneedle::attn {
namespace {

/// It bounds the memory of a gradient's parts.
constexpr int64_t kMostParts = 16;

// Times, as multiples of that for one panel with one block.
constexpr double kPackingPanel = 1.5;
constexpr double kAddingBlock = 0.75;
constexpr double kAddingPanel = 0.25;
constexpr double kLaunchingSums = 16;

std::atomic<int64_t> forced_cores = 0;

double time_for(const BackwardWork& work, const Split& split, int64_t cores) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const auto adding = [&](int64_t parts, double each) {
    return parts == 1 ? 0 : kLaunchingSums + (each * real(work.groups * parts) / real(cores));
  };
  const double task = real(ceil_div(work.panels, split.queries)) *
                      (kPackingPanel + real(ceil_div(work.blocks, split.keys)));
  return (real(ceil_div(work.groups * split.parts(), cores)) * task) +
         adding(split.queries, kAddingBlock * real(work.blocks)) +
         adding(split.keys, kAddingPanel * real(work.panels));
}

}  // namespace

bool fills_cores(int64_t tasks, int64_t cores) {
  return tasks % cores == 0 || tasks >= kWorkersPerCore * cores;
}

Split choose_split(const BackwardWork& work, int64_t cores) {
  // A finer split must pay for its memory.
  constexpr double kLeastGain = 1.03;
  if (const int64_t forced = forced_cores; forced > 0) cores = forced;
  Split best;
  if (fills_cores(work.groups, cores)) return best;
  double least = time_for(work, best, cores);
  for (int64_t sum = 3; sum <= 2 * kMostParts; ++sum) {
    for (int64_t keys = larger(sum - kMostParts, 1); keys < sum && keys <= kMostParts; ++keys) {
      const Split split{sum - keys, keys};
      if (split.queries > work.panels || split.keys > work.blocks) continue;
      if (work.groups * split.parts() > 2 * kWorkersPerCore * cores) continue;
      const double time = time_for(work, split, cores);
      if (time * kLeastGain >= least) continue;
      best = split;
      least = time;
    }
  }
  return best;
}

void split_for_cores(int64_t cores) { forced_cores = cores; }

}  // namespace pyneedle::attn
