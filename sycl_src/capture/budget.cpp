// Fitting a plan to a budget.

#include <map>
#include <utility>

#include "capture/cost.hpp"
#include "capture/plan.hpp"
#include "capture/savings.hpp"

namespace pyneedle::capture {
namespace {

// Without a budget, only a step of this size saves, only down to this share of its peak, and only
// with this many changes, since each takes a pass over the program.
constexpr int64_t kLargeStep = int64_t{32} << 20;
constexpr double kLowEnough = 0.9;
constexpr int kMaxCheapSavings = 32;

double total_cost(const Program& program) {
  double cost = 0;
  for (const Launch& record : program.launches) cost += cost_of(record);
  return cost;
}

void name_originals(const Saver& saver, PlanFacts& facts) {
  for (ArenaBlock& block : facts.at_peak) {
    for (const Buffer*& source : block.sources) source = saver.recomputer().original_of(source);
  }
}

void note_extra_work(const Program& before, const Program& after, PlanFacts& facts) {
  std::map<std::string_view, int64_t> unmatched;
  for (const Launch& record : before.launches) ++unmatched[record.kernel->name];
  for (const Launch& record : after.launches) {
    if (--unmatched[record.kernel->name] < 0 && !is_optimizer_step(record)) {
      facts.recomputed.push_back(record.kernel->name);
    }
  }
  const double cost_before = total_cost(before);
  facts.extra_work = cost_before > 0 ? (total_cost(after) / cost_before) - 1 : 0;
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
  name_originals(saver, facts_);
  return smallest;
}

void Plan::lay_out_with_cheap_savings(const Program& program, const PlanOptions& options) {
  const std::size_t plain_bytes = lay_out(program, options);
  if (options.spare_work <= 0 || std::cmp_less(plain_bytes, kLargeStep)) return;
  const double most_cost = total_cost(program) * (1 + options.spare_work);
  const double low_enough = kLowEnough * static_cast<double>(facts_.lower_bound_bytes);
  Saver saver;
  Program saving = program;
  for (int changes = 0; changes < kMaxCheapSavings; ++changes) {
    Program next = saving;
    const Timeline timeline(next);
    if (static_cast<double>(timeline.peak_bytes()) <= low_enough ||
        !saver.lower_peak(next, timeline, false) || total_cost(next) > most_cost) {
      break;
    }
    saving = std::move(next);
  }
  if (lay_out(saving, options) >= plain_bytes) {
    lay_out(program, options);
    return;
  }
  note_extra_work(program, saving, facts_);
  name_originals(saver, facts_);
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
