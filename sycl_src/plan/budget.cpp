// Choosing how far to save: until a step fits its budget, or without one, as far as is nearly free.

#include "plan/budget.hpp"

#include <utility>

#include "plan/attempt.hpp"

namespace pyneedle::plan {
namespace {

// Without a budget, only a step of this size saves, and only in this many passes over the program.
// It recomputes only down to this share of its peak.
constexpr int64_t kLargeStep = int64_t{32} << 20;
constexpr int kMaxCheapPasses = 32;
constexpr double kLowEnough = 0.9;

// The last few bytes of a deep step would take repeats, and planning time, in the square of its
// depth. So saving ends once a program is this many times as long, unless it is still short.
constexpr std::size_t kMaxGrowth = 3;
constexpr std::size_t kShortProgram = 512;
// It also ends once its passes have visited so many launches, though not before so many passes.
constexpr std::size_t kMostLaunchesVisited = 1'000'000;
constexpr std::size_t kLeastPasses = 96;
constexpr std::size_t kLeastPassesInVain = 24;
// Laying out is slow, so it is tried only each time that the peak has fallen to this share.
constexpr double kStep = 0.995;
// What a refusal may spend on looking for a still smaller budget to name.
constexpr std::size_t kMostLaunchesLaidOut = 20'000;

// A loop around a whole step is cheap, but holds every gradient at once. One around a layer goes
// lower, and a step without loops may be cheaper still. So each is tried, and the cheapest fit
// wins.
constexpr std::array<int64_t, 3> kSummedProducts{INT64_MAX, 8, -1};
// Near the least memory, where a greedy search ends is a matter of luck. So it gets further tries,
// which weigh the steps below the peak differently.
constexpr std::array kNearnesses{Timeline::kUsualNearness, 0.04, 0.6};
// An attempt that costs this much more than the best one so far is given up.
constexpr double kPolishable = 1.1;
// The next pass may overshoot an attempt that is within this part of the budget, so it is kept.
constexpr std::size_t kNearlyFits = 3;

Layout lay_out(const Attempt& attempt, const Program& recorded, const PlanOptions& options) {
  return {recorded, attempt.program, attempt.saver.recomputer(), options};
}

/// Saves until `is_done(estimated_bytes)`, or until there is no more to save. That last program has
/// an estimate of 0, so that it is always tried.
template <typename IsDone>
void save_until(Attempt& attempt, const Means& means, std::size_t results, const IsDone& is_done) {
  Program& program = attempt.program;
  const std::size_t most_launches = std::max(kMaxGrowth * program.launches.size(), kShortProgram);
  double next_peak = INFINITY;
  const std::size_t most_passes =
      std::max(kLeastPasses, kMostLaunchesVisited / (program.launches.size() + 1));
  // Each of a program's many equal peaks may take a pass, before the highest falls.
  const std::size_t most_in_vain = kLeastPassesInVain + (program.launches.size() / 4);
  std::size_t last_gain = 0;
  for (std::size_t pass = 0; pass < std::min(most_passes, last_gain + most_in_vain) &&
                             program.launches.size() < most_launches;
       ++pass) {
    const Timeline timeline(program, means.nearness);
    if (const auto peak = static_cast<double>(timeline.peak_bytes()); peak < next_peak) {
      next_peak = kStep * peak;
      last_gain = pass;
      if (is_done(timeline.peak_bytes() + results)) return;
    }
    if (!attempt.saver.lower_peak(program, timeline, means) &&
        !attempt.saver.move_peak(program, timeline)) {
      break;
    }
  }
  is_done(0);
}

/// Calls `try_with(means)`, which returns its attempt's `summed_products`, for each way to save
/// that could differ from the one before. Only a short program, and only while `is_open()`, gets
/// them all.
template <typename IsOpen, typename TryWith>
void for_each_way(const Program& program, const PlanOptions& options, const IsOpen& is_open,
                  const TryWith& try_with) {
  for (const double nearness : kNearnesses) {
    int64_t used = INT64_MAX;
    for (const int64_t limit : kSummedProducts) {
      if ((options.splits_rows() || limit < 0) && (limit == INT64_MAX || used > limit)) {
        used = try_with(Means{.summed_products = limit, .nearness = nearness});
      }
    }
    if (program.launches.size() > kShortProgram || !is_open()) return;
  }
}

Layout with_cheap_savings(const Program& program, PlanOptions options) {
  options.budget.reset();
  Layout plain(program, program, {}, options);
  if (options.spare_work <= 0 || std::cmp_less(plain.facts.step_bytes, kLargeStep)) return plain;
  const double spare = total_cost(program) * options.spare_work;
  Attempt attempt{program};
  int passes = 0;
  const auto save = [&](const Means& means, double low_enough) {
    for (; passes < kMaxCheapPasses; ++passes) {
      const Timeline timeline(attempt.program);
      if (static_cast<double>(timeline.peak_bytes()) <= low_enough ||
          !attempt.saver.lower_peak(attempt.program, timeline, means)) {
        return;
      }
    }
  };
  if (options.splits_rows()) save({.reorders = false, .takes_scratch = false, .cost = spare}, 0);
  // What is made again after a pause reads arguments that the caller may have changed by then.
  if (!plain.has_pause()) {
    save({.summed_products = -1, .takes_scratch = false, .cost = spare},
         kLowEnough * static_cast<double>(plain.facts.lower_bound_bytes));
  }
  if (passes == 0) return plain;
  Layout lower = lay_out(attempt, program, options);
  return std::move(lower.facts.step_bytes < plain.facts.step_bytes ? lower : plain);
}

std::size_t smallest_budget(const Program& program, const PlanOptions& options, std::size_t results,
                            std::size_t smallest) {
  // A program on the way, though it has a higher peak, may pack better than the last.
  std::size_t laid_out = 0;
  const auto is_open = [&] { return laid_out < kMostLaunchesLaidOut; };
  for_each_way(program, options, is_open, [&](const Means& means) {
    Attempt attempt{program};
    save_until(attempt, means, results, [&](std::size_t estimate) {
      if (estimate > 0 && estimate < smallest) {
        const PlanFacts facts = lay_out(attempt, program, options).facts;
        smallest = std::min(smallest, std::max(estimate, facts.step_bytes));
        laid_out += facts.kernels.size();
      }
      return !is_open();
    });
    return attempt.saver.summed_products();
  });
  return smallest;
}

}  // namespace

Layout choose_layout(const Program& recorded, const PlanOptions& options) {
  // A budget that this meets changes nothing, so no budget can raise a step's memory.
  Layout unbounded = with_cheap_savings(recorded, options);
  const std::size_t budget = options.budget.value_or(SIZE_MAX);
  if (unbounded.facts.step_bytes <= budget) return unbounded;

  Program program = recorded;
  program.shares_results = unbounded.can_share_results(options);
  const std::size_t results = unbounded.result_bytes(program.shares_results);
  std::optional<Layout> best;
  double least_cost = INFINITY;
  std::size_t smallest = unbounded.facts.step_bytes;
  std::size_t lowest_untried = SIZE_MAX;
  for_each_way(
      program, options, [&] { return !best; },
      [&](const Means& means) {
        Attempt attempt{program};
        std::optional<Attempt> nearly;
        save_until(attempt, means, results, [&](std::size_t estimate) {
          if (total_cost(attempt.program) >= kPolishable * least_cost) return true;
          if (estimate > budget) {
            lowest_untried = std::min(lowest_untried, estimate);
            if (estimate - budget < budget / kNearlyFits) nearly = attempt;
            return false;
          }
          Layout layout = lay_out(attempt, program, options);
          smallest = std::min(smallest, std::max(estimate, layout.facts.step_bytes));
          if (layout.facts.step_bytes > budget) return false;
          const auto most_bytes = static_cast<int64_t>(budget - results);
          polish(attempt, std::move(nearly), means, most_bytes, [&](const Attempt& trial) {
            Layout cheaper = lay_out(trial, program, options);
            const bool fits = cheaper.facts.step_bytes <= budget;
            if (fits) layout = std::move(cheaper);
            return fits;
          });
          if (const double cost = total_cost(attempt.program); cost < least_cost) {
            best = std::move(layout);
            least_cost = cost;
          }
          return true;
        });
        return attempt.saver.summed_products();
      });
  if (best) return std::move(*best);
  if (lowest_untried < smallest && program.launches.size() <= kShortProgram) {
    smallest = smallest_budget(program, options, results, smallest);
  }
  throw BudgetTooSmall(budget, smallest, *unbounded.device);
}

}  // namespace pyneedle::plan
