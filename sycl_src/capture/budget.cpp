// Fitting a plan to a budget.

#include <map>
#include <utility>

#include "capture/cost.hpp"
#include "capture/plan.hpp"
#include "capture/savings.hpp"

namespace pyneedle::capture {
namespace {

void note_extra_work(const Program& before, const Program& after, PlanFacts& facts) {
  std::map<std::string_view, int64_t> unmatched;
  double cost_before = 0;
  double cost_after = 0;
  for (const Launch& record : before.launches) {
    ++unmatched[record.kernel->name];
    cost_before += cost_of(record);
  }
  for (const Launch& record : after.launches) {
    cost_after += cost_of(record);
    if (--unmatched[record.kernel->name] < 0 && !is_optimizer_step(record)) {
      facts.recomputed.push_back(record.kernel->name);
    }
  }
  facts.extra_work = cost_before > 0 ? (cost_after / cost_before) - 1 : 0;
}

}  // namespace

std::size_t Plan::lay_out_within(Program& program, const PlanOptions& options, std::size_t budget) {
  Saver saver;
  std::size_t smallest = SIZE_MAX;
  const auto fits_now = [&] {
    smallest = std::min(smallest, lay_out(program, options));
    return smallest <= budget;
  };
  while (true) {
    const Timeline timeline(program);
    // Laying out is slow. Working in place can save a step no more than one temporary.
    const bool may_fit =
        std::cmp_less_equal(timeline.peak_bytes() - timeline.largest_temporary(), budget);
    if (may_fit && fits_now()) break;
    if (saver.lower_peak(program, timeline)) continue;
    if ((!may_fit && fits_now()) || !saver.move_peak(program, timeline)) break;
  }
  return smallest;
}

void Plan::fit_to_budget(const Program& program, const PlanOptions& options, std::size_t budget) {
  Program changed = program;
  std::size_t found = lay_out_within(changed, options, budget);
  if (found <= budget) {
    note_extra_work(program, changed, facts_);
    most_arena_bytes_ = budget - (facts_.step_bytes - facts_.arena_bytes);
    return;
  }
  // A program that was passed over, for its peak, may pack better.
  std::size_t smallest = 0;
  do {
    smallest = found;
    changed = program;
    found = lay_out_within(changed, options, smallest - 1);
  } while (found < smallest);
  throw BudgetTooSmall(budget, smallest, *slots_.front().device);
}

}  // namespace pyneedle::capture
