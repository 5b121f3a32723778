// Choosing the temporaries to drop before the peak, and to make again after it.

#include <map>

#include "launch/cost.hpp"
#include "plan/savings.hpp"

namespace pyneedle::plan {
namespace {

using Life = Timeline::Life;

// A program takes one more change in a pass for each so many launches, or the number of passes
// would grow with its length. The further changes must have this share of the best one's merit.
constexpr std::size_t kLaunchesPerChange = 96;
constexpr double kNearlyAsGood = 0.5;
// For a remake that would itself rise above the peak.
constexpr std::array<int64_t, 3> kOwnSlices{2, 4, 16};
// Looking two changes ahead takes a copy of the program, so only such a share of the peak is worth
// it.
constexpr int64_t kLargeShare = 8;

/// A temporary that is next used in a loop may be made before the loop, or in it.
void add_gaps(const Life& life, const Timeline& timeline, std::vector<Gap>& gaps) {
  // One that a loop reads whole is live all through that loop, wherever in it the peak is.
  const std::size_t idle =
      life.loop != nullptr ? timeline.peak() : timeline.start_of(timeline.peak());
  const auto use = std::ranges::lower_bound(life.uses, idle);
  if (use == life.uses.begin() || use == life.uses.end() || *use == idle) return;
  const std::size_t last_use = *std::prev(use);
  const std::size_t previous = life.loop != nullptr ? last_use : timeline.end_of(last_use);
  const auto add = [&](std::size_t next, const Loop* loop, std::size_t idle_until) {
    const double gain =
        static_cast<double>(life.bytes()) * timeline.worth(previous + 1, idle_until);
    gaps.push_back({&life, previous, next, loop, gain});
  };
  const Loop* loop = timeline.loop_at(*use);
  if (loop != nullptr && loop->holds(life.uses.back())) {
    add(*use, loop, life.loop != nullptr ? *use : loop->end);
  }
  if (const std::size_t next = timeline.start_of(*use); next > timeline.peak()) {
    add(next, nullptr, next);
  }
}

struct Candidate {
  Gap gap;
  /// If only the temporary's own writer had to run again.
  double best_merit;
};

/// The most promising first.
std::vector<Candidate> candidates_at_peak(const Program& program, const Timeline& timeline) {
  std::vector<Gap> gaps;
  for (const Life& life : timeline.lives()) {
    if (life.is_temporary && life.bytes() > 0 && life.from < timeline.peak() &&
        life.to >= timeline.peak()) {
      add_gaps(life, timeline, gaps);
    }
  }
  std::vector<Candidate> candidates;
  candidates.reserve(gaps.size());
  for (const Gap& gap : gaps) {
    candidates.push_back({gap, gap.gain / cost_of(program.launches[gap.life->uses.front()])});
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::best_merit);
  return candidates;
}

/// Remakes that can be made together: none reads what another drops, and the peak does not rise.
class Batch {
 public:
  explicit Batch(const Timeline& timeline) : levels_(timeline.live()) {}

  [[nodiscard]] bool admits(const Remake& remake, bool may_move_peak) const {
    const auto is_dropped = [&](const Life* life) { return dropped_.contains(life); };
    return !is_dropped(remake.gap.life) && !kept_.contains(remake.gap.life) &&
           std::ranges::none_of(remake.kept(), is_dropped) &&
           remake.stays_below_peak(levels_, may_move_peak) && remake.suits_its_loop();
  }

  void add(Remake remake) {
    dropped_.insert(remake.gap.life);
    for (const Life* life : remake.kept()) kept_.insert(life);
    remake.change_levels(levels_);
    cost += remake.cost();
    remakes.push_back(std::move(remake));
  }

  [[nodiscard]] int64_t peak() const { return levels_.highest(0, SIZE_MAX); }

  std::vector<Remake> remakes;
  double cost = 0;

 private:
  Levels levels_;
  std::unordered_set<const Life*> dropped_;
  std::unordered_set<const Life*> kept_;
};

void note_copies(const Remake::Built& built, Families& families) {
  for (const auto& [life, copy] : built.copies) {
    std::shared_ptr<Family> family = families[life->buffer.get()];
    if (!family) family = std::make_shared<Family>(1, life->buffer);
    family->push_back(copy);
    families[life->buffer.get()] = families[copy.get()] = family;
  }
}

/// Puts the remakes into the program, and has the later steps read what they make.
void insert(const std::vector<Remake>& remakes, Program& program, Families& families) {
  std::vector<Remake::Built> built;
  std::ranges::transform(remakes, std::back_inserter(built), &Remake::build);
  std::multimap<std::size_t, std::vector<Launch>> added;
  for (std::size_t i = 0; i < remakes.size(); ++i) {
    const Gap& gap = remakes[i].gap;
    for (const std::size_t step : gap.life->uses) {
      if (step < gap.next) continue;
      redirect(program.launches[step], gap.life->buffer.get(), built[i].copies.at(gap.life));
    }
    note_copies(built[i], families);
    added.emplace(gap.next, std::move(built[i].launches));
  }
  std::vector<Launch> launches;
  launches.reserve(2 * program.launches.size());
  auto next = added.begin();
  for (std::size_t step = 0; step < program.launches.size(); ++step) {
    for (; next != added.end() && next->first == step; ++next) {
      std::ranges::move(next->second, std::back_inserter(launches));
    }
    launches.push_back(std::move(program.launches[step]));
  }
  program.launches = std::move(launches);
}

template <typename Suits>
const Life* largest_at_peak(const Timeline& timeline, const Suits& suits) {
  const Life* largest = nullptr;
  for (const Life& life : timeline.lives()) {
    if (life.is_temporary && life.loop == nullptr && life.from <= timeline.peak() &&
        life.to >= timeline.peak() && (largest == nullptr || life.bytes() > largest->bytes()) &&
        suits(life)) {
      largest = &life;
    }
  }
  return largest;
}

/// The last time before the peak that the memory of `life` lay idle, as itself or as an input that
/// it was stored over.
std::optional<Gap> last_gap_of(const Life* life, const Timeline& timeline) {
  for (; life != nullptr; life = timeline.donor_at(life->uses.front())) {
    for (std::size_t i = life->uses.size() - 1; i > 0; --i) {
      const std::size_t previous = timeline.end_of(life->uses[i - 1]);
      const std::size_t next = timeline.start_of(life->uses[i]);
      if (next <= timeline.peak() && previous + 1 < next) return Gap{life, previous, next};
    }
  }
  return std::nullopt;
}

}  // namespace

Saving Recomputer::propose_with_split(const Program& program, const Timeline& timeline,
                                      double to_beat, const SplitLimits& limits) {
  const Life* large = largest_at_peak(timeline, [&](const Life& life) {
    const std::size_t peak = timeline.peak();
    return life.bytes() * kLargeShare >= timeline.peak_bytes() &&
           Timeline::any_in(life.uses, timeline.start_of(peak), timeline.end_of(peak) + 1) &&
           last_gap_of(&life, timeline);
  });
  const std::optional<Gap> gap = last_gap_of(large, timeline);
  if (limits.summed_products < 0 || !gap) return {};
  const std::vector remakes{Remake(program, timeline, families_, *gap, 0)};
  const double cost = remakes.front().cost();
  const double most_gain =
      static_cast<double>(timeline.peak_bytes()) * timeline.worth(0, program.launches.size());
  if (!remakes.front().is_possible() || cost > limits.cost || most_gain <= to_beat * cost)
    return {};

  Program trial = program;
  Families unused;
  insert(remakes, trial, unused);
  const Timeline changed(trial);
  Saving split = propose_split(
      trial, changed, {limits.summed_products, limits.cost - cost, cost, timeline.peak_bytes()});
  if (split.merit == 0) return {};
  split.apply = [this, remakes, make_loop = std::move(split.apply)](Program& real) {
    insert(remakes, real, families_);
    make_loop(real);
  };
  return split;
}

Saving Recomputer::propose_parting(const Program& program, const Timeline& timeline) {
  const Loop* loop = timeline.loop_at(timeline.peak());
  if (loop == nullptr) return {};
  const auto remake_for = [&](const Life& life) {
    const std::size_t next = timeline.start_of(*std::ranges::upper_bound(life.uses, loop->end));
    return Remake(program, timeline, families_, {&life, loop->end, next}, 0);
  };
  const Life* shared = largest_at_peak(timeline, [&](const Life& life) {
    return life.from < loop->begin && life.to > loop->end &&
           Timeline::any_in(life.uses, loop->begin, loop->end) && remake_for(life).is_possible();
  });
  if (shared == nullptr) return {};
  const std::vector remakes{remake_for(*shared)};
  return {1, remakes.front().cost(),
          [this, remakes](Program& changed) { insert(remakes, changed, families_); }};
}

Saving Recomputer::propose(const Program& program, const Timeline& timeline, double to_beat,
                           const SplitLimits& limits, bool may_move_peak, int64_t low_enough) {
  const std::vector<Candidate> candidates = candidates_at_peak(program, timeline);
  Batch batch(timeline);
  std::optional<Remake> best;
  for (const auto& [gap, best_merit] : candidates) {
    if (best_merit <= to_beat) break;
    Remake remake(program, timeline, families_, gap, to_beat);
    const auto take = [&](const Remake& tried) {
      if (tried.merit() <= to_beat || tried.cost() > limits.cost) return true;
      if (!batch.admits(tried, may_move_peak)) return false;
      to_beat = tried.merit();
      best = tried;
      return true;
    };
    if (take(remake) || limits.summed_products < 0) continue;
    for (const int64_t slices : kOwnSlices) {
      const std::optional<Remake> sliced = remake.in_slices(slices);
      if (!sliced || take(*sliced)) break;
    }
  }
  if (!best) return {};
  const int64_t summed_products = best->has_own_loop() ? 0 : -1;
  batch.add(std::move(*best));

  const std::size_t wanted = may_move_peak ? 1 : program.launches.size() / kLaunchesPerChange;
  const double least_merit = kNearlyAsGood * to_beat;
  for (const auto& [gap, best_merit] : candidates) {
    if (batch.remakes.size() >= wanted || best_merit < least_merit || batch.peak() <= low_enough)
      break;
    Remake remake(program, timeline, families_, gap, least_merit);
    if (remake.merit() >= least_merit && batch.cost + remake.cost() <= limits.cost &&
        batch.admits(remake, false)) {
      batch.add(std::move(remake));
    }
  }
  return {to_beat, batch.cost,
          [this, remakes = std::move(batch.remakes)](Program& changed) {
            insert(remakes, changed, families_);
          },
          summed_products};
}

}  // namespace pyneedle::plan
