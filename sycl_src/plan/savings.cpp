#include "plan/savings.hpp"

#include <span>

#include "launch/cost.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::plan {
namespace {

constexpr int kMaxMovesInVain = 8;

Saving update_early(const Launch& update, std::size_t at, const Timeline& timeline) {
  const std::size_t peak = timeline.peak();
  if (Timeline::any_in(timeline.hidden_effects(), peak, at + 1) ||
      Timeline::any_in(timeline.life(update.operands.front()).writes, peak, at)) {
    return {};
  }
  const auto is_idle = [&](const Operand& operand) {
    return !operand.array || !Timeline::any_in(timeline.life(operand).uses, peak, at);
  };
  std::vector<Operand> early{update.operands.front()};
  std::vector<Operand> late = early;
  const Roles& roles = update.kernel->roles;
  int64_t freed = 0;
  for (std::size_t first = 1; first < update.operands.size(); first += roles.group_size) {
    const auto group = std::span(update.operands).subspan(first, roles.group_size);
    const Timeline::Life& gradient = timeline.life(group[roles.gradient - 1]);
    const bool moves =
        gradient.bytes > 0 && gradient.uses.back() == at && std::ranges::all_of(group, is_idle);
    std::ranges::copy(group, std::back_inserter(moves ? early : late));
    if (moves) freed += gradient.bytes;
  }
  return {static_cast<double>(freed) * timeline.worth(peak, at) / kLaunchCost,
          [early, late, at, peak](Program& program) {
            Launch moved = program.launches[at];
            moved.operands = early;
            program.launches[at].operands = late;
            if (late.size() == 1) program.launches[at] = {};
            program.launches.insert(program.launches.begin() + peak, std::move(moved));
            program.drop_cleared();
          }};
}

void keep_better(Saving& best, Saving other) {
  if (other.merit > best.merit) best = std::move(other);
}

bool make(const Saving& saving, Program& program) {
  if (saving.merit == 0) return false;
  saving.apply(program);
  // A value that was never read before it was made again has only moved.
  drop_dead_work(program);
  return true;
}

}  // namespace

Saving propose_early_update(const Program& program, const Timeline& timeline) {
  Saving best;
  for (std::size_t at = timeline.peak() + 1; at < program.launches.size(); ++at) {
    const Launch& record = program.launches[at];
    if (record.kernel->roles.group_size > 0) keep_better(best, update_early(record, at, timeline));
  }
  return best;
}

Saving propose_less_scratch(const Program& program, const Timeline& timeline) {
  const std::size_t peak = timeline.peak();
  const Launch& record = program.launches[peak];
  const int64_t freed = scratch_bytes(record) - padded_bytes(record.scratch.least);
  // Without its scratch, a kernel is taken to be half as fast.
  return {static_cast<double>(freed) * timeline.worth(peak, peak + 1) / cost_of(record),
          [peak](Program& changed) {
            Scratch& scratch = changed.launches[peak].scratch;
            scratch.preferred = scratch.least;
          }};
}

bool Saver::lower_peak(Program& program, const Timeline& timeline, bool may_take_scratch) {
  if (timeline.peak_bytes() == 0) return false;
  Saving best = may_take_scratch ? propose_less_scratch(program, timeline) : Saving();
  keep_better(best, propose_early_update(program, timeline));
  keep_better(best, recomputer_.propose(program, timeline, best.merit, false));
  return make(best, program);
}

bool Saver::move_peak(Program& program, const Timeline& timeline) {
  moves_in_vain_ = timeline.peak_bytes() < lowest_peak_ ? 0 : moves_in_vain_ + 1;
  lowest_peak_ = smaller(lowest_peak_, timeline.peak_bytes());
  return moves_in_vain_ < kMaxMovesInVain &&
         make(recomputer_.propose(program, timeline, 0, true), program);
}

}  // namespace pyneedle::plan
