#include "plan/savings.hpp"

#include <span>

#include "launch/cost.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::plan {
namespace {

constexpr int kMaxMovesInVain = 8;

/// Gives the chosen groups of the launch at `from` a launch of their own, at `to`.
void move_groups(Program& program, const std::vector<bool>& moves, std::size_t from,
                 std::size_t to) {
  Launch& late = program.launches[from];
  const std::vector<Operand> operands = std::exchange(late.operands, {late.operands.front()});
  Launch early = late;
  for (std::size_t i = 1; i < operands.size(); ++i) {
    (moves[(i - 1) / late.kernel->roles.group_size] ? early : late).operands.push_back(operands[i]);
  }
  if (late.operands.size() == 1) late = {};
  program.launches.insert(program.launches.begin() + static_cast<std::ptrdiff_t>(to),
                          std::move(early));
  program.drop_cleared();
}

Saving update_early(const Launch& update, std::size_t at, const Timeline& timeline) {
  const std::size_t peak = timeline.start_of(timeline.peak());
  if (Timeline::any_in(timeline.hidden_effects(), peak, at + 1) ||
      Timeline::any_in(timeline.life(update.operands.front()).writes, peak, at)) {
    return {};
  }
  const auto is_idle = [&](const Operand& operand) {
    return !operand.array || !Timeline::any_in(timeline.life(operand).uses, peak, at);
  };
  const Roles& roles = update.kernel->roles;
  std::vector<bool> moves;
  int64_t freed = 0;
  for (std::size_t first = 1; first < update.operands.size(); first += roles.group_size) {
    const auto group = std::span(update.operands).subspan(first, roles.group_size);
    const Timeline::Life& gradient = timeline.life(group[roles.gradient - 1]);
    moves.push_back(gradient.is_temporary && gradient.from < peak && gradient.uses.back() == at &&
                    std::ranges::all_of(group, is_idle));
    if (moves.back()) freed += gradient.bytes();
  }
  return {static_cast<double>(freed) * timeline.worth(peak, at) / kLaunchCost, kLaunchCost,
          [moves, at, peak](Program& program) { move_groups(program, moves, at, peak); }};
}

void keep_better(Saving& best, Saving other) {
  if (other.merit > best.merit) best = std::move(other);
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
          cost_of(record), [peak](Program& changed) {
            Scratch& scratch = changed.launches[peak].scratch;
            scratch.preferred = scratch.least;
          }};
}

bool Saver::make(const Saving& saving, Program& program) {
  if (saving.merit == 0) return false;
  saving.apply(program);
  cost_ += saving.cost;
  summed_products_ = larger(summed_products_, saving.summed_products);
  // A value that was never read before it was made again has only moved.
  drop_dead_work(program);
  return true;
}

bool Saver::lower_peak(Program& program, const Timeline& timeline, const Means& means) {
  if (timeline.peak_bytes() == 0) return false;
  const SplitLimits limits{means.summed_products, means.cost - cost_};
  Saving best = propose_split(program, timeline, limits);
  if (means.takes_scratch) keep_better(best, propose_less_scratch(program, timeline));
  if (means.reorders && limits.cost >= kLaunchCost) {
    keep_better(best, propose_early_update(program, timeline));
    keep_better(
        best, recomputer_.propose(program, timeline, best.merit, limits, false, means.low_enough));
    keep_better(best, recomputer_.propose_with_split(program, timeline, best.merit, limits));
  }
  return make(best, program);
}

bool Saver::move_peak(Program& program, const Timeline& timeline) {
  moves_in_vain_ = timeline.peak_bytes() < lowest_peak_ ? 0 : moves_in_vain_ + 1;
  lowest_peak_ = smaller(lowest_peak_, timeline.peak_bytes());
  return moves_in_vain_ < kMaxMovesInVain &&
         (make(recomputer_.propose(program, timeline, 0, {.summed_products = -1}, true), program) ||
          make(recomputer_.propose_parting(program, timeline), program));
}

}  // namespace pyneedle::plan
