#include "plan/remake.hpp"

#include <cmath>

#include "launch/cost.hpp"
#include "plan/rows.hpp"

namespace pyneedle::plan {
namespace {

constexpr int kMaxRepeats = 48;
// An input of at most this share of the dropped temporary is kept, and not made again.
constexpr int64_t kSmallShare = 8;

/// The launch without its state, and with its statistics to read.
Launch with_earlier_statistics(Launch record) {
  for (Operand& operand : record.operands) {
    if (operand.access == Access::update) operand = reads({});
  }
  record.operands[record.kernel->roles.statistics].access = Access::read;
  record.scratch = {};
  return record;
}

}  // namespace

Remake::Remake(const Program& program, const Timeline& timeline, const Families& families,
               const Gap& filled, double least_merit)
    : gap(filled),
      program_(&program),
      timeline_(&timeline),
      families_(&families),
      most_cost_(least_merit > 0 ? gap.gain / least_merit : INFINITY) {
  if (!can_repeat(*gap.life)) return;
  repeat(*gap.life);
  if (cost_ > most_cost_) return;
  list_changes();
  const auto freed = static_cast<double>(-change_at(timeline.peak()));
  if (freed > 0) merit_ = gap.gain * freed / static_cast<double>(gap.life->bytes()) / cost_;
}

std::optional<Remake> Remake::in_slices(int64_t slices) const {
  if (gap.loop != nullptr || repeats_.size() < 2) return std::nullopt;
  Remake sliced = *this;
  sliced.own_slices_ = slices;
  for (const Repeat& repeat : repeats_) {
    sliced.cost_ +=
        static_cast<double>(slices - 1) * cost_of_a_slice(program_->launches[repeat.step]);
  }
  sliced.merit_ *= cost_ / sliced.cost_;
  return sliced;
}

/// Whether the one launch that wrote `life` would write the same at the end of the gap.
bool Remake::can_repeat(const Life& life) const {
  if (life.is_compared || life.writes.size() != 1 || life.writes.front() != life.uses.front()) {
    return false;
  }
  const std::size_t step = life.writes.front();
  const Launch& writer = program_->launches[step];
  const bool updates_only_statistics = writer.kernel->effects.updates_only_statistics;
  const auto is_unchanged = [&](const Operand& operand) {
    if (!operand.array || operand.access == Access::write) return true;
    if (operand.access == Access::update) {
      return updates_only_statistics && operand.array.buffer() != life.buffer;
    }
    return !Timeline::any_in(timeline_->life(operand).writes, step, gap.next);
  };
  return (writer.repeatable || updates_only_statistics) &&
         !Timeline::any_in(timeline_->hidden_effects(), step, gap.next) &&
         std::ranges::all_of(writer.operands, is_unchanged);
}

void Remake::repeat(const Life& life) {
  ++started_;
  const std::size_t step = life.writes.front();
  const Launch& record = program_->launches[step];
  const Life* statistics = nullptr;
  if (record.kernel->effects.reuses_statistics) {
    statistics = &timeline_->life(record.operands[record.kernel->roles.statistics]);
    const bool wrote_them = statistics->writes.size() == 1 && statistics->writes.front() == step;
    if (statistics == &life || !wrote_them) statistics = nullptr;
  }
  cost_ += cost_of(record);
  if (gap.loop != nullptr) {
    cost_ += static_cast<double>(gap.loop->slices - 1) * cost_of_a_slice(record);
  }
  if (statistics != nullptr) find_source(*statistics, false);
  for (const Operand& operand : record.operands) {
    if (operand.array && !is_written(operand)) find_source(timeline_->life(operand), true);
  }
  for (const Operand& operand : record.operands) {
    if (!operand.array || operand.access != Access::write) continue;
    const Life& old = timeline_->life(operand);
    if (old.is_temporary && old.writes.size() == 1 && &old != statistics) made_.push_back(&old);
  }
  repeats_.push_back({step, statistics != nullptr});
}

/// Decides where the remake reads the values of `life`.
void Remake::find_source(const Life& life, bool may_repeat) {
  if (!life.is_temporary || std::ranges::count(made_, &life) > 0 || kept_for(life) != nullptr) {
    return;
  }
  const Life* kept = live_copy(life);
  if (kept == nullptr && may_repeat && life.whole_bytes * kSmallShare > gap.life->whole_bytes &&
      started_ < kMaxRepeats && cost_ <= most_cost_ && can_repeat(life)) {
    repeat(life);
    return;
  }
  sources_.push_back({&life, kept == nullptr ? &life : kept});
}

/// A buffer with the values of `life` that costs nothing more at the peak, or null.
const Remake::Life* Remake::live_copy(const Life& life) const {
  const Life* best = nullptr;
  const auto consider = [&](const Life* copy) {
    if (copy != nullptr && copy->uses.front() < gap.next && copy->to >= timeline_->peak() &&
        (copy->loop == nullptr || copy->loop == gap.loop) &&
        (best == nullptr || copy->to > best->to)) {
      best = copy;
    }
  };
  const auto family = families_->find(life.buffer.get());
  if (family == families_->end()) {
    consider(&life);
  } else {
    for (const auto& buffer : *family->second) consider(timeline_->find(buffer.get()));
  }
  return best;
}

const Remake::Life* Remake::kept_for(const Life& life) const {
  const auto source = std::ranges::find(sources_, &life, &Source::wanted);
  return source == sources_.end() ? nullptr : source->kept;
}

std::vector<const Remake::Life*> Remake::kept() const {
  std::vector<const Life*> lives;
  for (const Source& source : sources_) {
    if (std::ranges::count(lives, source.kept) == 0) lives.push_back(source.kept);
  }
  return lives;
}

void Remake::list_changes() {
  changes_.push_back({gap.previous + 1, -gap.life->bytes()});
  for (const Life* life : kept()) {
    if (life->loop != nullptr && life->loop != gap.loop) {
      // Once something outside its loop reads it, a slice is not enough.
      changes_.push_back({life->loop->begin, life->whole_bytes});
    } else if (life->to + 1 < (life->loop == nullptr ? end() : gap.next)) {
      changes_.push_back({life->to + 1, life->bytes()});
    }
  }
  std::ranges::sort(changes_, {}, &Change::from);
}

int64_t Remake::change_at(std::size_t step) const {
  int64_t bytes = 0;
  for (const Change& change : changes_) bytes += change.from <= step ? change.bytes : 0;
  return bytes;
}

void Remake::change_levels(Levels& levels) const {
  for (const Change& change : changes_) {
    levels.raise(change.from, change.bytes < 0 ? gap.next : end(), change.bytes);
  }
  levels.raise(gap.next, gap.next + 1, larger(most_while_running() - gap.life->bytes(), 0));
}

bool Remake::stays_below_peak(const Levels& levels, bool may_move_peak) const {
  const int64_t peak = timeline_->peak_bytes();
  int64_t bytes = 0;
  for (std::size_t i = 0; i < changes_.size(); ++i) {
    bytes += changes_[i].bytes;
    const std::size_t to = i + 1 < changes_.size() ? changes_[i + 1].from : end();
    if (bytes > 0 && levels.highest(changes_[i].from, to) + bytes >= peak) return false;
  }
  const int64_t by_others = levels.highest(gap.next, gap.next + 1) - timeline_->live()[gap.next];
  const int64_t carried = timeline_->carried_into(gap.next) + change_at(gap.next) + by_others;
  return may_move_peak || carried + most_while_running() < peak;
}

/// The most that its own launches add to what is live before them.
int64_t Remake::most_while_running() const {
  const int64_t slices = gap.loop == nullptr ? own_slices_ : gap.loop->slices;
  const auto reads = [&](const Repeat& repeat, const Life* life) {
    return Timeline::any_in(life->uses, repeat.step, repeat.step + 1);
  };
  // What is freed after each launch. A buffer dies here unless the program reads it later.
  std::vector<int64_t> dying(repeats_.size());
  const auto free_after_last_use = [&](const Life* life, int64_t bytes) {
    std::size_t last = repeats_.size() - 1;
    while (last > 0 && !reads(repeats_[last], life)) --last;
    dying[last] += bytes;
  };
  for (const Life* life : made_) {
    if (life != gap.life) free_after_last_use(life, life->whole_bytes / slices);
  }
  for (const Source& source : sources_) {
    if (slices == 1 && source.kept->to < gap.next) {
      free_after_last_use(source.wanted, source.kept->whole_bytes);
    }
  }
  // A loop of its own fills the whole temporary.
  int64_t live = gap.life->whole_bytes - (gap.life->whole_bytes / own_slices_);
  int64_t most = 0;
  for (std::size_t i = 0; i < repeats_.size(); ++i) {
    const std::size_t step = repeats_[i].step;
    for (const Life* life : made_) {
      if (life->writes.front() == step) live += life->whole_bytes / slices;
    }
    const int64_t scratch =
        repeats_[i].reuses_statistics ? 0 : scratch_bytes(program_->launches[step]);
    most = larger(most, live + scratch);
    live -= dying[i];
  }
  return most;
}

Remake::Built Remake::build() const {
  Built built;
  for (const auto [step, reuses_statistics] : repeats_) {
    const Launch& original = program_->launches[step];
    Launch record = reuses_statistics ? with_earlier_statistics(original) : original;
    for (Operand& operand : record.operands) {
      if (!operand.array || is_written(operand)) continue;
      const Life& life = timeline_->life(operand);
      if (const auto copy = built.copies.find(&life); copy != built.copies.end()) {
        operand.array = moved_to(operand.array, copy->second);
      } else if (const Life* kept = kept_for(life)) {
        operand.array = moved_to(operand.array, kept->buffer);
      }
    }
    std::unordered_map<const Life*, std::shared_ptr<Buffer>> written;
    for (Operand& operand : record.operands) {
      if (!is_written(operand)) continue;
      const Life& old = timeline_->life(operand);
      std::shared_ptr<Buffer>& fresh = written[&old];
      if (!fresh) fresh = old.buffer->twin();
      if (std::ranges::count(made_, &old) > 0) built.copies[&old] = fresh;
      operand = writes(moved_to(operand.array, fresh));
    }
    record.repeatable = true;
    built.launches.push_back(std::move(record));
  }
  if (has_own_loop()) {
    built.launches.insert(built.launches.begin(), loop_begin(own_slices_));
    built.launches.push_back(loop_end());
  }
  return built;
}

std::vector<Launch> Remake::body_of_loop(const Built& built) const {
  if (has_own_loop()) return {built.launches.begin() + 1, built.launches.end() - 1};
  std::vector<Launch> body;
  for (std::size_t step = gap.loop->begin + 1; step < gap.loop->end; ++step) {
    if (step == gap.next) std::ranges::copy(built.launches, std::back_inserter(body));
    Launch& record = body.emplace_back(program_->launches[step]);
    if (step >= gap.next) redirect(record, gap.life->buffer.get(), built.copies.at(gap.life));
  }
  return body;
}

bool Remake::suits_its_loop() const {
  const int64_t slices = gap.loop == nullptr ? own_slices_ : gap.loop->slices;
  if (slices == 1) return true;
  const Built built = build();
  const std::vector<Launch> body = body_of_loop(built);
  const RowMap rows(*program_, body, built.copies.at(gap.life).get());
  const std::vector<RowMap::Side> sides = rows.sides(0, body.size());
  for (std::size_t step = 0; step < body.size(); ++step) {
    if (sides[step] != RowMap::Side::inside || rows.member(step)->cut.finest_rows() < slices) {
      return false;
    }
  }
  return true;
}

}  // namespace pyneedle::plan
