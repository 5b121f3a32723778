#include <map>

#include "launch/cost.hpp"
#include "plan/savings.hpp"

namespace pyneedle::plan {
namespace {

using Life = Timeline::Life;

constexpr int kMaxRepeats = 48;
// An input of at most this share of the dropped temporary is kept, and not made again.
constexpr int64_t kSmallShare = 8;

// A long program takes one more change in a pass for each so many launches, or the number of passes
// would grow with its length. The further changes must have this share of the best one's merit.
constexpr std::size_t kLaunchesPerChange = 256;
constexpr double kNearlyAsGood = 0.5;

/// The steps around the peak at which a temporary is used.
struct Gap {
  const Life* life;
  std::size_t previous;
  std::size_t next;
  double best_merit;
};

/// The launches that make one temporary again, at the end of its gap.
class Remake {
 public:
  Remake(const Program& program, const Timeline& timeline, const Recomputer::Families& families,
         const Gap& filled)
      : gap(filled), program_(program), timeline_(timeline), families_(families) {
    if (can_repeat(*gap.life)) repeat(*gap.life);
  }

  /// 0 if the remake is impossible, or does not help.
  [[nodiscard]] double merit() const {
    if (launches.empty() || change_at(timeline_.peak()) >= 0) return 0;
    double cost = 0;
    for (const Launch& record : launches) cost += cost_of(record);
    return static_cast<double>(-change_at(timeline_.peak())) *
           timeline_.worth(gap.previous + 1, gap.next) / cost;
  }

  [[nodiscard]] bool stays_below_peak(bool may_move_peak) const {
    return keeps_inputs_below_peak() && (may_move_peak || runs_below_peak());
  }

  /// Whether it reads only what outlives it anyway. Such remakes raise no step, even together.
  [[nodiscard]] bool lengthens_no_life() const {
    return std::ranges::all_of(kept_,
                               [&](const Life* kept) { return kept->uses.back() >= gap.next; });
  }

  /// Whether one of the two reads what the other drops.
  [[nodiscard]] bool is_at_odds_with(const Remake& other) const {
    return gap.life == other.gap.life || std::ranges::count(kept_, other.gap.life) > 0 ||
           std::ranges::count(other.kept_, gap.life) > 0;
  }

  Gap gap;
  std::vector<Launch> launches;
  /// By the temporary whose values it gets, each new buffer.
  std::unordered_map<const Life*, std::shared_ptr<Buffer>> copies;

 private:
  /// Whether the one launch that wrote `life` would write the same at the end of the gap.
  [[nodiscard]] bool can_repeat(const Life& life) const {
    if (life.writes.size() != 1 || life.writes.front() != life.uses.front()) return false;
    const std::size_t step = life.writes.front();
    const Launch& writer = program_.launches[step];
    const bool updates_only_statistics = writer.kernel->effects.updates_only_statistics;
    const auto is_unchanged = [&](const Operand& operand) {
      if (!operand.array || operand.access == Access::write) return true;
      if (operand.access == Access::update) {
        return updates_only_statistics && operand.array.buffer() != life.buffer;
      }
      return !Timeline::any_in(timeline_.life(operand).writes, step, gap.next);
    };
    return (writer.repeatable || updates_only_statistics) &&
           !Timeline::any_in(timeline_.hidden_effects(), step, gap.next) &&
           std::ranges::all_of(writer.operands, is_unchanged);
  }

  void repeat(const Life& life) {
    ++repeats_;
    Launch record = program_.launches[life.writes.front()];
    for (Operand& operand : record.operands) {
      if (operand.array && !is_written(operand)) {
        operand.array = moved_to(operand.array, source_of(timeline_.life(operand)));
      }
    }
    std::unordered_map<const Life*, std::shared_ptr<Buffer>> written;
    for (Operand& operand : record.operands) {
      if (!is_written(operand)) continue;
      const Life& old = timeline_.life(operand);
      std::shared_ptr<Buffer>& fresh = written[&old];
      if (!fresh) fresh = old.buffer->twin();
      if (operand.access == Access::write && old.bytes > 0 && old.writes.size() == 1) {
        copies[&old] = fresh;
      }
      operand = writes(moved_to(operand.array, fresh));
    }
    record.repeatable = true;
    launches.push_back(std::move(record));
  }

  /// The buffer from which the remake reads the values of `life`.
  std::shared_ptr<Buffer> source_of(const Life& life) {
    if (life.bytes == 0) return life.buffer;
    if (copies.contains(&life)) return copies.at(&life);
    const Life* kept = live_copy(life);
    if (kept == nullptr && life.bytes * kSmallShare > gap.life->bytes && repeats_ < kMaxRepeats &&
        can_repeat(life)) {
      repeat(life);
      return copies.at(&life);
    }
    if (kept == nullptr) kept = &life;
    if (std::ranges::count(kept_, kept) == 0) kept_.push_back(kept);
    return kept->buffer;
  }

  /// A buffer with the values of `life` that costs nothing more at the peak, or null.
  [[nodiscard]] const Life* live_copy(const Life& life) const {
    const auto family = families_.find(life.buffer.get());
    const Life* best = nullptr;
    for (const auto& buffer :
         family == families_.end() ? std::vector{life.buffer} : *family->second) {
      const Life* copy = timeline_.find(buffer.get());
      if (copy != nullptr && copy->uses.front() < gap.next &&
          copy->uses.back() >= timeline_.peak() &&
          (best == nullptr || copy->uses.back() > best->uses.back())) {
        best = copy;
      }
    }
    return best;
  }

  /// How the live bytes change at a step before the remake.
  [[nodiscard]] int64_t change_at(std::size_t step) const {
    int64_t change = step > gap.previous ? -gap.life->bytes : 0;
    for (const Life* kept : kept_) change += step > kept->uses.back() ? kept->bytes : 0;
    return change;
  }

  [[nodiscard]] bool keeps_inputs_below_peak() const {
    if (lengthens_no_life()) return true;
    for (std::size_t step = 0; step < gap.next; ++step) {
      const int64_t change = change_at(step);
      if (change > 0 && timeline_.live_at(step) + change >= timeline_.peak_bytes()) return false;
    }
    return true;
  }

  [[nodiscard]] bool runs_below_peak() const {
    // A buffer dies in the remake unless the program reads it later.
    std::unordered_map<const Buffer*, std::size_t> last_use;
    for (std::size_t i = 0; i < launches.size(); ++i) {
      for (const Operand& operand : launches[i].operands) last_use[buffer_of(operand)] = i;
    }
    int64_t live = timeline_.carried_into(gap.next) + change_at(gap.next);
    for (std::size_t i = 0; i < launches.size(); ++i) {
      std::unordered_set<const Buffer*> seen{nullptr};
      int64_t dying = 0;
      for (const Operand& operand : launches[i].operands) {
        if (!seen.insert(buffer_of(operand)).second) continue;
        const Life* old = timeline_.find(buffer_of(operand));
        const int64_t bytes =
            old != nullptr ? old->bytes : padded_bytes(buffer_of(operand)->bytes());
        if (is_written(operand)) live += bytes;
        const bool outlives = old != nullptr && old->uses.back() >= gap.next;
        if (last_use[buffer_of(operand)] == i && !outlives) dying += bytes;
      }
      if (live + scratch_bytes(launches[i]) >= timeline_.peak_bytes()) return false;
      live -= dying;
    }
    return true;
  }

  const Program& program_;
  const Timeline& timeline_;
  const Recomputer::Families& families_;
  /// The temporaries that the remake reads where they are, which may lengthen their lives.
  std::vector<const Life*> kept_;
  int repeats_ = 0;
};

/// The temporaries that lie idle at the peak, the most promising first.
std::vector<Gap> gaps_at_peak(const Program& program, const Timeline& timeline) {
  std::vector<Gap> gaps;
  for (const Life& life : timeline.lives()) {
    const auto next = std::ranges::lower_bound(life.uses, timeline.peak());
    if (life.bytes == 0 || next == life.uses.begin() || next == life.uses.end() ||
        *next == timeline.peak()) {
      continue;
    }
    const std::size_t previous = *std::prev(next);
    const double gain = static_cast<double>(life.bytes) * timeline.worth(previous + 1, *next);
    gaps.push_back({&life, previous, *next, gain / cost_of(program.launches[life.uses.front()])});
  }
  std::ranges::stable_sort(gaps, std::greater(), &Gap::best_merit);
  return gaps;
}

/// Adds to a best remake those that are nearly as good, and that nothing in `remakes` disturbs.
void add_companions(std::vector<Remake>& remakes, const Program& program, const Timeline& timeline,
                    const Recomputer::Families& families, const std::vector<Gap>& gaps) {
  if (!remakes.front().lengthens_no_life()) return;
  const double least_merit = kNearlyAsGood * remakes.front().merit();
  for (const Gap& gap : gaps) {
    if (remakes.size() >= program.launches.size() / kLaunchesPerChange) break;
    if (gap.best_merit < least_merit) break;
    Remake remake(program, timeline, families, gap);
    const auto is_at_odds = [&](const Remake& other) { return remake.is_at_odds_with(other); };
    if (remake.merit() >= least_merit && remake.lengthens_no_life() &&
        std::ranges::none_of(remakes, is_at_odds) && remake.stays_below_peak(false)) {
      remakes.push_back(std::move(remake));
    }
  }
}

void note_copies(const Remake& remake, Recomputer::Families& families) {
  for (const auto& [life, copy] : remake.copies) {
    std::shared_ptr<Recomputer::Family> family = families[life->buffer.get()];
    if (!family) family = std::make_shared<Recomputer::Family>(1, life->buffer);
    family->push_back(copy);
    families[life->buffer.get()] = families[copy.get()] = family;
  }
}

/// Puts the remakes into the program, and has the later steps read what they make.
void insert(const std::vector<Remake>& remakes, Program& program) {
  std::multimap<std::size_t, const Remake*, std::greater<>> last_first;
  for (const Remake& remake : remakes) {
    const Gap& gap = remake.gap;
    for (const std::size_t step : gap.life->uses) {
      for (Operand& operand : program.launches[step].operands) {
        if (step >= gap.next && operand.array.buffer() == gap.life->buffer) {
          operand.array = moved_to(operand.array, remake.copies.at(gap.life));
        }
      }
    }
    last_first.emplace(gap.next, &remake);
  }
  for (const auto& [step, remake] : last_first) {
    program.launches.insert(program.launches.begin() + step, remake->launches.begin(),
                            remake->launches.end());
  }
}

}  // namespace

Saving Recomputer::propose(const Program& program, const Timeline& timeline, double to_beat,
                           bool may_move_peak) {
  const std::vector<Gap> gaps = gaps_at_peak(program, timeline);
  std::vector<Remake> remakes;
  for (const Gap& gap : gaps) {
    if (gap.best_merit <= to_beat) break;
    Remake remake(program, timeline, families_, gap);
    if (remake.merit() <= to_beat || !remake.stays_below_peak(may_move_peak)) continue;
    to_beat = remake.merit();
    remakes.clear();
    remakes.push_back(std::move(remake));
  }
  if (remakes.empty()) return {};
  if (!may_move_peak) add_companions(remakes, program, timeline, families_, gaps);
  return {to_beat, [this, remakes = std::move(remakes)](Program& changed) {
            for (const Remake& remake : remakes) note_copies(remake, families_);
            insert(remakes, changed);
          }};
}

}  // namespace pyneedle::plan
