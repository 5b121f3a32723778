#include "plan/layout.hpp"

#include <map>

#include "launch/cost.hpp"
#include "plan/pause.hpp"
#include "plan/rewrites.hpp"
#include "plan/savings.hpp"

namespace pyneedle::plan {
namespace {

std::vector<std::string_view> repeated_kernels(const Program& before, const Program& after) {
  std::map<const Kernel*, int64_t> unmatched;
  for (const Launch& record : before.launches) ++unmatched[record.kernel];
  std::vector<std::string_view> names;
  for (const Launch& record : after.launches) {
    // A launch that was parted by its groups repeats nothing.
    if (--unmatched[record.kernel] < 0 && record.kernel->roles.group_size == 0 &&
        !is_loop_mark(record)) {
      names.push_back(record.kernel->name);
    }
  }
  return names;
}

/// The buffers whose values an earlier one has held. A value that has only moved is none of them.
std::unordered_set<const Buffer*> second_copies(const Program& program,
                                                const Recomputer& recomputer) {
  std::unordered_map<const Buffer*, const Buffer*> first_copy;
  std::unordered_set<const Buffer*> copies;
  for (const Launch& record : program.launches) {
    for (const Operand& operand : record.operands) {
      if (!is_written(operand)) continue;
      const Buffer* buffer = buffer_of(operand);
      if (first_copy.try_emplace(recomputer.original_of(buffer), buffer).first->second != buffer) {
        copies.insert(buffer);
      }
    }
  }
  return copies;
}

}  // namespace

Layout::Layout(const Program& recorded, Program changed, const Recomputer& recomputer,
               const PlanOptions& options) {
  const Structure& structure = recorded.structure();
  if (!structure.slots.empty()) device = structure.slots.front().device;
  facts.recorded_launches = std::ssize(structure.steps);
  facts.recomputed = repeated_kernels(recorded, changed);
  const double recorded_cost = total_cost(recorded);
  facts.extra_work = recorded_cost > 0 ? (total_cost(changed) / recorded_cost) - 1 : 0;

  const std::unordered_set<const Buffer*> recomputed = second_copies(changed, recomputer);
  const Unrolled unrolled = unroll(changed);
  facts.splits = unrolled.slices;
  if (options.splits_rows()) facts.rewrites.emplace_back(kRowsRewrite, std::ssize(facts.splits));
  std::ranges::copy(run_rewrites(changed, options, true), std::back_inserter(facts.rewrites));

  for (const Slot& slot : structure.slots) places.push_back({slot, places.size()});
  compile(changed, [&](const Buffer* buffer) -> Place {
    const auto piece = unrolled.pieces.find(buffer);
    const bool is_piece = piece != unrolled.pieces.end();
    const Buffer* whole = is_piece ? piece->second.whole.get() : buffer;
    return {.slot = {Role::temporary, &buffer->device(), buffer->kind(), buffer->bytes()},
            .original = changed.slot_of(recomputer.original_of(whole)),
            .is_recomputed = recomputed.contains(whole),
            .is_slice = buffer->bytes() < whole->bytes()};
  });
  find_lifetimes();
  place_temporaries(options, changed.shares_results);
}

void Layout::compile(const Program& program,
                     const std::function<Place(const Buffer*)>& place_for_added) {
  std::unordered_map<const Buffer*, std::size_t> added;
  const auto place_of = [&](const Buffer* buffer) {
    if (buffer == nullptr) return Use::kAbsent;
    if (const auto slot = program.slot_of(buffer)) return *slot;
    const auto [entry, is_new] = added.try_emplace(buffer, places.size());
    if (is_new) places.push_back(place_for_added(buffer));
    return entry->second;
  };
  instructions.reserve(program.launches.size());
  for (const Launch& record : program.launches) {
    facts.kernels.push_back(record.kernel->name);
    Step step{record.kernel, 0, {}, record.epilogue, record.scratch, record.repeatable};
    step.uses.reserve(record.operands.size());
    for (const Operand& operand : record.operands) {
      step.uses.push_back(Use::of(operand, place_of(buffer_of(operand))));
    }
    std::optional<int64_t> before;
    if (const ElementwiseParams* params = elementwise_of(record)) {
      step.elementwise = *params;
    } else {
      // Rewrites add operands, and replace those that fill a temporary, but move none.
      step.source = record.params.as<Program::Source>().position;
      before = record.params.as<Program::Source>().before;
      const std::vector<Use>& recorded = program.structure().steps[step.source].uses;
      for (std::size_t i = 0; i < std::min(recorded.size(), step.uses.size()); ++i) {
        step.uses[i].slides = recorded[i].slides;
      }
    }
    instructions.push_back({.step = std::move(step), .before = before, .cost = cost_of(record)});
  }
}

void Layout::find_lifetimes() {
  second_part = instructions.size();
  for (std::size_t at = 0; at < instructions.size(); ++at) {
    if (instructions[at].step.kernel == &kPause) second_part = at;
    for (const Use& use : instructions[at].step.uses) {
      if (use.slot == Use::kAbsent) continue;
      Place& place = places[use.slot];
      if (!place.first_use) place.first_use = at;
      place.last_use = at;
    }
  }
  for (std::size_t number = 0; number < places.size(); ++number) {
    const Place& place = places[number];
    if (place.slot.role != Role::temporary || !place.first_use) continue;
    instructions[*place.first_use].born.push_back(number);
    instructions[place.last_use].dying.push_back(number);
  }
}

bool Layout::lies_by_arena(const Slot& slot) const {
  return slot.device == device && slot.kind == UsmKind::device && slot.bytes > 0;
}

bool Layout::is_late_result(const Place& place) const {
  return place.slot.role == Role::result && place.first_use > second_part &&
         lies_by_arena(place.slot);
}

bool Layout::can_share_results(const PlanOptions& options) const {
  const std::size_t late_bytes = result_bytes(false) - result_bytes(true);
  return options.may_share_results && options.use_arena && late_bytes > 0 &&
         late_bytes <= device->info().max_block_bytes;
}

std::size_t Layout::result_bytes(bool shares_results) const {
  std::size_t bytes = 0;
  for (const Place& place : places) {
    if (place.slot.role == Role::result && !(shares_results && is_late_result(place))) {
      bytes += padded_bytes(place.slot.bytes);
    }
  }
  return bytes;
}

/// A block for each place, and then one for each instruction's scratch. Most are never used.
Demand Layout::demand() const {
  Demand demand;
  for (const Place& place : places) demand.block_bytes.push_back(place.slot.bytes);
  for (const Instruction& instruction : instructions) {
    std::vector<std::size_t>& blocks = demand.steps.emplace_back();
    for (const Use& use : instruction.step.uses) {
      if (use.slot == Use::kAbsent) continue;
      const Slot& slot = places[use.slot].slot;
      if (slot.role == Role::temporary && lies_by_arena(slot)) blocks.push_back(use.slot);
    }
    if (places[instruction.step.uses.front().slot].slot.device == device) {
      blocks.push_back(demand.block_bytes.size());
    }
    demand.block_bytes.push_back(instruction.step.scratch.most());
  }
  return demand;
}

/// Pins the second part's results at the start, in the order in which they are made. What is still
/// free of them is then one run. A wall after them keeps any block from reaching into the arena.
void Layout::pin_late_results(Demand& demand) {
  for (std::size_t at = second_part; at < instructions.size(); ++at) {
    for (const Use& use : instructions[at].step.uses) {
      if (use.slot == Use::kAbsent || !is_late_result(places[use.slot]) ||
          !demand.pinned.try_emplace(use.slot, shared_bytes).second) {
        continue;
      }
      shared_bytes += padded_bytes(places[use.slot].slot.bytes);
      demand.steps[at].push_back(use.slot);
      demand.steps.back().push_back(use.slot);
    }
  }
  const std::size_t wall = demand.block_bytes.size();
  demand.block_bytes.push_back(kBlockAlignment);
  demand.pinned.emplace(wall, shared_bytes);
  demand.steps.front().push_back(wall);
  demand.steps.back().push_back(wall);
}

void Layout::place_temporaries(const PlanOptions& options, bool shares_results) {
  Demand blocks = demand();
  if (shares_results) pin_late_results(blocks);
  const Placement placement = place(blocks, options.budget.has_value());
  const std::size_t wall_bytes = shares_results ? kBlockAlignment : 0;
  const std::size_t arena_start = shared_bytes + wall_bytes;
  facts.lower_bound_bytes = check_placement(blocks, placement) - wall_bytes;
  facts.step_bytes = placement.bytes - wall_bytes + result_bytes(shares_results);
  for (const Place& place : places) {
    // The rare temporaries that the arena cannot hold count as if all were live at once.
    if (place.slot.role == Role::temporary && place.first_use && !lies_by_arena(place.slot)) {
      facts.step_bytes += padded_bytes(place.slot.bytes);
    }
  }

  // Debug mode's guards surround blocks of the pool, so they would miss an overrun in the arena.
  if (!options.use_arena || placement.bytes == 0 || device->pool().has_guards() ||
      placement.bytes - arena_start > device->info().max_block_bytes) {
    shared_bytes = 0;
    return;
  }
  facts.arena_bytes = placement.bytes - arena_start;
  for (const std::vector<std::size_t>& step : blocks.steps) {
    for (const std::size_t block : step) {
      if (blocks.block_bytes[block] == 0 || block >= places.size() + instructions.size()) continue;
      const std::size_t offset = placement.offsets[block];
      const bool is_shared = offset < arena_start;
      (block < places.size() ? places[block].address
                             : instructions[block - places.size()].scratch) =
          Address{is_shared, is_shared ? offset : offset - arena_start};
    }
  }
}

}  // namespace pyneedle::plan
