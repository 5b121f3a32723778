#include "capture/cost.hpp"
#include "capture/savings.hpp"

namespace pyneedle::capture {
namespace {

using Life = Timeline::Life;

constexpr int kMaxChain = 48;
// An input of at most this share of the dropped temporary is kept, and not made again.
constexpr int64_t kSmallShare = 8;

/// The steps around the peak at which a temporary is used.
struct Gap {
  const Life* life;
  std::size_t previous;
  std::size_t next;
  double best_merit;
};

/// In training, batch norm's results do not depend on the running statistics that it updates. So a
/// repeat can be given throwaway buffers in their place.
bool updates_only_statistics(const Launch& record) { return record.kernel->name == "batch_norm"; }

/// The launches that make one temporary again, at the end of its gap.
class Chain {
 public:
  Chain(const Program& program, const Timeline& timeline, const Recomputer::Families& families,
        const Gap& gap)
      : program_(program), timeline_(timeline), families_(families), gap_(gap) {
    if (can_repeat(*gap.life)) repeat(*gap.life);
  }

  /// 0 if the chain is impossible, or does not help.
  [[nodiscard]] double merit(bool may_move_peak) const {
    if (launches.empty() || change_at(timeline_.peak()) >= 0 || !keeps_inputs_below_peak() ||
        (!may_move_peak && !runs_below_peak())) {
      return 0;
    }
    double cost = 0;
    for (const Launch& record : launches) cost += cost_of(record);
    return static_cast<double>(-change_at(timeline_.peak())) *
           timeline_.worth(gap_.previous + 1, gap_.next) / cost;
  }

  std::vector<Launch> launches;
  /// By the temporary whose values it gets, each new buffer.
  std::unordered_map<const Life*, std::shared_ptr<Buffer>> copies;

 private:
  /// Whether the one launch that wrote `life` would write the same at the end of the gap.
  [[nodiscard]] bool can_repeat(const Life& life) const {
    if (life.writes.size() != 1 || life.writes.front() != life.uses.front()) return false;
    const std::size_t step = life.writes.front();
    const Launch& writer = program_.launches[step];
    const auto is_unchanged = [&](const Operand& operand) {
      if (!operand.array || operand.access == Access::write) return true;
      if (operand.access == Access::update) {
        return updates_only_statistics(writer) && operand.array.buffer() != life.buffer;
      }
      return !Timeline::any_in(timeline_.life(operand).writes, step, gap_.next);
    };
    return (writer.repeatable || updates_only_statistics(writer)) &&
           !Timeline::any_in(timeline_.host_steps(), step, gap_.next) &&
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
      if (!fresh) fresh = std::make_shared<Buffer>(old.buffer->device(), old.buffer->bytes());
      if (operand.access == Access::write && old.bytes > 0 && old.writes.size() == 1) {
        copies[&old] = fresh;
      }
      operand = writes(moved_to(operand.array, fresh));
    }
    record.repeatable = true;
    launches.push_back(std::move(record));
  }

  /// The buffer from which the chain reads the values of `life`.
  std::shared_ptr<Buffer> source_of(const Life& life) {
    if (life.bytes == 0) return life.buffer;
    if (copies.contains(&life)) return copies.at(&life);
    const Life* kept = live_copy(life);
    if (kept == nullptr && life.bytes * kSmallShare > gap_.life->bytes && repeats_ < kMaxChain &&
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
      if (copy != nullptr && copy->uses.front() < gap_.next &&
          copy->uses.back() >= timeline_.peak() &&
          (best == nullptr || copy->uses.back() > best->uses.back())) {
        best = copy;
      }
    }
    return best;
  }

  /// How the live bytes change at a step before the chain.
  [[nodiscard]] int64_t change_at(std::size_t step) const {
    int64_t change = step > gap_.previous ? -gap_.life->bytes : 0;
    for (const Life* kept : kept_) change += step > kept->uses.back() ? kept->bytes : 0;
    return change;
  }

  [[nodiscard]] bool keeps_inputs_below_peak() const {
    if (kept_.empty()) return true;
    for (std::size_t step = 0; step < gap_.next; ++step) {
      const int64_t change = change_at(step);
      if (change > 0 && timeline_.live_at(step) + change >= timeline_.peak_bytes()) return false;
    }
    return true;
  }

  [[nodiscard]] bool runs_below_peak() const {
    // A buffer dies in the chain unless the program reads it later.
    std::unordered_map<const Buffer*, std::size_t> last_use;
    for (std::size_t i = 0; i < launches.size(); ++i) {
      for (const Operand& operand : launches[i].operands) last_use[buffer_of(operand)] = i;
    }
    int64_t live = timeline_.carried_into(gap_.next) + change_at(gap_.next);
    for (std::size_t i = 0; i < launches.size(); ++i) {
      std::unordered_set<const Buffer*> seen{nullptr};
      int64_t dying = 0;
      for (const Operand& operand : launches[i].operands) {
        if (!seen.insert(buffer_of(operand)).second) continue;
        const Life* old = timeline_.find(buffer_of(operand));
        const int64_t bytes =
            old != nullptr ? old->bytes : padded_bytes(buffer_of(operand)->bytes());
        if (is_written(operand)) live += bytes;
        const bool outlives = old != nullptr && old->uses.back() >= gap_.next;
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
  const Gap& gap_;
  /// The temporaries that the chain reads where they are, which may lengthen their lives.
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

}  // namespace

Saving Recomputer::propose(const Program& program, const Timeline& timeline, double to_beat,
                           bool may_move_peak) {
  Saving best;
  for (const Gap& gap : gaps_at_peak(program, timeline)) {
    if (gap.best_merit <= to_beat) break;
    Chain chain(program, timeline, families_, gap);
    const double merit = chain.merit(may_move_peak);
    if (merit <= to_beat) continue;
    to_beat = best.merit = merit;
    best.apply = [this, gap, launches = std::move(chain.launches),
                  copies = std::move(chain.copies)](Program& changed) {
      for (const auto& [life, copy] : copies) {
        std::shared_ptr<Family> family = families_[life->buffer.get()];
        if (!family) family = std::make_shared<Family>(Family{life->buffer});
        family->push_back(copy);
        families_[life->buffer.get()] = families_[copy.get()] = family;
      }
      for (const std::size_t step : gap.life->uses) {
        for (Operand& operand : changed.launches[step].operands) {
          if (step >= gap.next && operand.array.buffer() == gap.life->buffer) {
            operand.array = moved_to(operand.array, copies.at(gap.life));
          }
        }
      }
      changed.launches.insert(changed.launches.begin() + gap.next, launches.begin(),
                              launches.end());
    };
  }
  return best;
}

}  // namespace pyneedle::capture
