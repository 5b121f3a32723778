#include "launch/cost.hpp"
#include "plan/attempt.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::plan {
namespace {

// What a pass over a program takes for each launch, as a cost. All passes together may take about
// as long as the step itself.
constexpr double kCostOfPlanning = 64 << 10;
constexpr double kMostLaunchesVisited = 500'000;
constexpr int kMostPassesToMend = 8;

/// A buffer that is made again, and the latest one before it with the same values.
struct Repeat {
  std::shared_ptr<Buffer> copy;
  std::shared_ptr<Buffer> earlier;
  double cost;
};

/// The most costly first.
std::vector<Repeat> repeats_in(const Attempt& attempt) {
  std::unordered_map<const Buffer*, std::shared_ptr<Buffer>> latest;
  std::vector<Repeat> repeats;
  for (const Launch& record : attempt.program.launches) {
    if (is_loop_mark(record)) continue;
    for (const Operand& operand : record.operands) {
      if (!is_written(operand)) continue;
      const std::shared_ptr<Buffer>& buffer = operand.array.buffer();
      const auto earlier =
          std::exchange(latest[attempt.saver.recomputer().original_of(buffer.get())], buffer);
      if (earlier && earlier != buffer &&
          &operand == &record.operands[record.kernel->roles.result]) {
        repeats.push_back({buffer, earlier, cost_of(record)});
      }
    }
  }
  std::ranges::stable_sort(repeats, std::greater(), &Repeat::cost);
  return repeats;
}

/// Has the readers of the copy read the earlier buffer. False if an earlier change removed either.
bool take_back(const Repeat& repeat, Program& program) {
  bool has_earlier = false;
  bool has_changed = false;
  for (Launch& record : program.launches) {
    for (Operand& operand : record.operands) {
      if (is_written(operand)) {
        has_earlier |= operand.array.buffer() == repeat.earlier;
      } else if (has_earlier && operand.array.buffer() == repeat.copy) {
        operand.array = moved_to(operand.array, repeat.earlier);
        has_changed = true;
      }
    }
  }
  drop_dead_work(program);
  return has_changed;
}

}  // namespace

void polish(Attempt& attempt, std::optional<Attempt> earlier, Means means, int64_t most_bytes,
            const std::function<bool(const Attempt&)>& fits) {
  means.low_enough = most_bytes;
  double cost = total_cost(attempt.program);
  const auto launches = static_cast<double>(attempt.program.launches.size());
  double passes_left = std::min(cost / kCostOfPlanning, kMostLaunchesVisited) / launches;
  const auto mend = [&](Attempt& trial) {
    for (int pass = 0; pass < kMostPassesToMend && total_cost(trial.program) < cost; ++pass) {
      --passes_left;
      const Timeline timeline(trial.program, means.nearness);
      if (timeline.peak_bytes() <= most_bytes) return true;
      if (!trial.saver.lower_peak(trial.program, timeline, means)) break;
    }
    return false;
  };
  const auto take_if_cheaper = [&](Attempt& trial) {
    if (!mend(trial) || total_cost(trial.program) > cost - (kLaunchCost / 2) || !fits(trial)) {
      return false;
    }
    attempt = std::move(trial);
    cost = total_cost(attempt.program);
    return true;
  };
  if (earlier) take_if_cheaper(*earlier);
  for (bool has_gained = true; has_gained;) {
    has_gained = false;
    for (const Repeat& repeat : repeats_in(attempt)) {
      if (--passes_left < 0) return;
      Attempt trial = attempt;
      if (!take_back(repeat, trial.program) || !take_if_cheaper(trial)) continue;
      has_gained = true;
      // Laying out takes as long as several passes.
      passes_left -= kMostPassesToMend;
    }
  }
}

}  // namespace pyneedle::plan
