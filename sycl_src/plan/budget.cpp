// Fitting a plan to a budget.

#include <map>
#include <utility>

#include "launch/cost.hpp"
#include "plan/plan.hpp"
#include "plan/savings.hpp"

namespace pyneedle::plan {
namespace {

// Without a budget, only a step of this size saves, only down to this share of its peak, and only
// in this many passes over the program.
constexpr int64_t kLargeStep = int64_t{32} << 20;
constexpr double kLowEnough = 0.9;
constexpr int kMaxCheapPasses = 32;

// The last few bytes of a deep step would take repeats, and planning time, in the square of its
// depth. So saving ends once a program is this many times as long, unless it is still short.
constexpr std::size_t kMaxGrowth = 3;
constexpr std::size_t kShortProgram = 512;

double total_cost(const Program& program) {
  double cost = 0;
  for (const Launch& record : program.launches) cost += cost_of(record);
  return cost;
}

void note_extra_work(const Program& before, const Program& after, PlanFacts& facts) {
  std::map<const Kernel*, int64_t> unmatched;
  for (const Launch& record : before.launches) ++unmatched[record.kernel];
  for (const Launch& record : after.launches) {
    // A launch that was parted by its groups repeats nothing.
    if (--unmatched[record.kernel] < 0 && record.kernel->roles.group_size == 0) {
      facts.recomputed.push_back(record.kernel->name);
    }
  }
  const double cost_before = total_cost(before);
  facts.extra_work = cost_before > 0 ? (total_cost(after) / cost_before) - 1 : 0;
}

/// Saves until `is_enough(least_bytes)` of the program, or until there is no more to save.
/// Laying out is slow, so it is asked only at each new lowest peak.
template <typename IsEnough>
bool save_until(Program& program, Saver& saver, const IsEnough& is_enough) {
  const std::size_t most_launches = std::max(kMaxGrowth * program.launches.size(), kShortProgram);
  int64_t lowest_peak = INT64_MAX;
  while (program.launches.size() < most_launches) {
    const Timeline timeline(program);
    if (timeline.peak_bytes() < lowest_peak) {
      lowest_peak = timeline.peak_bytes();
      // A step may yet lose one temporary to a chain, and one by working in place.
      const int64_t least_bytes = larger(lowest_peak - (2 * timeline.largest_temporary()), 0);
      if (is_enough(static_cast<std::size_t>(least_bytes))) return true;
    }
    if (!saver.lower_peak(program, timeline) && !saver.move_peak(program, timeline)) break;
  }
  return false;
}

}  // namespace

void Plan::lay_out_with_cheap_savings(const Program& program, const PlanOptions& options) {
  const std::size_t plain_bytes = lay_out(program, {}, options);
  if (options.spare_work <= 0 || std::cmp_less(plain_bytes, kLargeStep)) return;
  const double most_cost = total_cost(program) * (1 + options.spare_work);
  const double low_enough = kLowEnough * static_cast<double>(facts_.lower_bound_bytes);
  Saver saver;
  Program saving = program;
  for (int pass = 0; pass < kMaxCheapPasses; ++pass) {
    Program next = saving;
    const Timeline timeline(next);
    if (static_cast<double>(timeline.peak_bytes()) <= low_enough ||
        !saver.lower_peak(next, timeline, false) || total_cost(next) > most_cost) {
      break;
    }
    saving = std::move(next);
  }
  if (lay_out(saving, saver.recomputer(), options) >= plain_bytes) {
    lay_out(program, {}, options);
    return;
  }
  note_extra_work(program, saving, facts_);
}

void Plan::fit_to_budget(const Program& program, const PlanOptions& options, std::size_t budget) {
  Program changed = program;
  Saver saver;
  const auto fits = [&](std::size_t least_bytes) {
    return least_bytes <= budget && lay_out(changed, saver.recomputer(), options) <= budget;
  };
  if (save_until(changed, saver, fits) || fits(0)) {
    note_extra_work(program, changed, facts_);
    return;
  }
  // A program on the way, though it has a higher peak, may pack better than the last.
  std::size_t smallest = facts_.step_bytes;
  changed = program;
  saver = {};
  save_until(changed, saver, [&](std::size_t least_bytes) {
    if (least_bytes < smallest)
      smallest = std::min(smallest, lay_out(changed, saver.recomputer(), options));
    return false;
  });
  throw BudgetTooSmall(budget, smallest, *device_);
}

}  // namespace pyneedle::plan
