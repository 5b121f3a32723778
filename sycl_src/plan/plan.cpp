// Making a plan. replay.cpp runs it.

#include "plan/plan.hpp"

#include "plan/pause.hpp"
#include "plan/placement.hpp"
#include "plan/rewrites.hpp"
#include "plan/savings.hpp"

namespace pyneedle::plan {

Plan::Plan(Structure structure, const PlanOptions& options) : structure_(std::move(structure)) {
  facts_.recorded_launches = std::ssize(structure_.steps);
  if (!structure_.slots.empty()) device_ = structure_.slots.front().device;
  Program program(structure_);
  rewrite(program, options.rewrites, false);
  if (options.budget) {
    fit_to_budget(program, options, *options.budget);
  } else {
    lay_out_with_cheap_savings(program, options);
  }
}

std::size_t Plan::lay_out(Program program, const Recomputer& recomputer,
                          const PlanOptions& options) {
  rewrite(program, options.rewrites, true);
  compile(program, recomputer);
  find_lifetimes();
  place_temporaries(options.use_arena);
  return facts_.step_bytes;
}

void Plan::rewrite(Program& program, std::span<const std::string> names, bool late) {
  for (const std::string& name : names) {
    if (std::ranges::count(kRewrites, name, &Rewrite::name) == 0) {
      fail("no rewrite is named ", name);
    }
  }
  for (const Rewrite& rewrite : kRewrites) {
    if (rewrite.is_late != late || std::ranges::count(names, rewrite.name) == 0) continue;
    std::erase_if(facts_.rewrites, [&](const auto& entry) { return entry.first == rewrite.name; });
    facts_.rewrites.emplace_back(rewrite.name, rewrite.apply(program));
  }
}

void Plan::compile(const Program& program, const Recomputer& recomputer) {
  places_.clear();
  instructions_.clear();
  facts_.kernels.clear();
  for (const Slot& slot : structure_.slots) places_.push_back({slot, places_.size()});
  std::unordered_map<const Buffer*, std::size_t> added;
  const auto place_of = [&](const Buffer* buffer) {
    if (buffer == nullptr) return Use::kAbsent;
    if (const auto slot = program.slot_of(buffer)) return *slot;
    const auto [entry, is_new] = added.try_emplace(buffer, places_.size());
    if (is_new) {
      places_.push_back({{Role::temporary, &buffer->device(), buffer->kind(), buffer->bytes()},
                         program.slot_of(recomputer.original_of(buffer))});
    }
    return entry->second;
  };
  for (const Launch& record : program.launches) {
    facts_.kernels.push_back(record.kernel->name);
    Step step{record.kernel, 0, {}, record.epilogue, record.scratch, record.repeatable};
    for (const Operand& operand : record.operands) {
      step.uses.push_back(Use::of(operand, place_of(buffer_of(operand))));
    }
    if (const ElementwiseParams* params = elementwise_of(record)) {
      step.elementwise = *params;
    } else {
      // Rewrites add operands, and replace those that fill a temporary, but move none.
      step.source = record.params.as<Program::Source>().position;
      const std::vector<Use>& recorded = structure_.steps[step.source].uses;
      for (std::size_t i = 0; i < std::min(recorded.size(), step.uses.size()); ++i) {
        step.uses[i].slides = recorded[i].slides;
      }
    }
    instructions_.push_back({std::move(step)});
  }
}

void Plan::find_lifetimes() {
  std::vector<std::optional<std::size_t>> last_use(places_.size());
  second_part_ = instructions_.size();
  for (std::size_t at = 0; at < instructions_.size(); ++at) {
    if (instructions_[at].step.kernel == &kPause) second_part_ = at;
    for (const Use& use : instructions_[at].step.uses) {
      if (use.slot == Use::kAbsent) continue;
      Place& place = places_[use.slot];
      place.last_part = at < second_part_ ? Part::first : Part::second;
      if (!place.first_part) place.first_part = place.last_part;
      if (place.slot.role != Role::temporary) continue;
      if (!last_use[use.slot]) instructions_[at].born.push_back(use.slot);
      last_use[use.slot] = at;
    }
  }
  for (std::size_t place = 0; place < places_.size(); ++place) {
    if (const auto at = last_use[place]) instructions_[*at].dying.push_back(place);
  }
}

bool Plan::belongs_in_arena(const Slot& slot) const {
  return slot.role == Role::temporary && slot.device == device_ && slot.kind == UsmKind::device &&
         slot.bytes > 0;
}

void Plan::place_temporaries(bool use_arena) {
  const auto runs_by_arena = [&](const Instruction& instruction) {
    return places_[instruction.step.uses.front().slot].slot.device == device_;
  };
  // A block for each place, and then one for each instruction's scratch. Most are never used.
  Demand demand;
  // The results, and the rare temporaries that the arena cannot hold, as if all were live at once.
  std::size_t beside_arena = 0;
  for (const Place& place : places_) {
    demand.block_bytes.push_back(place.slot.bytes);
    if (place.slot.role == Role::result) beside_arena += padded_bytes(place.slot.bytes);
  }
  for (const Instruction& instruction : instructions_) {
    std::vector<std::size_t>& blocks = demand.steps.emplace_back();
    for (const Use& use : instruction.step.uses) {
      if (use.slot != Use::kAbsent && belongs_in_arena(places_[use.slot].slot)) {
        blocks.push_back(use.slot);
      }
    }
    for (const std::size_t born : instruction.born) {
      const Slot& slot = places_[born].slot;
      if (!belongs_in_arena(slot)) beside_arena += padded_bytes(slot.bytes);
    }
    if (runs_by_arena(instruction)) blocks.push_back(demand.block_bytes.size());
    demand.block_bytes.push_back(instruction.step.scratch.most());
  }
  const Placement placement = place(demand);
  facts_.lower_bound_bytes = check_placement(demand, placement);
  facts_.step_bytes = placement.bytes + beside_arena;
  facts_.arena_bytes = 0;

  // Debug mode's guards surround blocks of the pool, so they would miss an overrun in the arena.
  if (!use_arena || placement.bytes == 0 || device_->pool().has_guards() ||
      placement.bytes > device_->info().max_block_bytes) {
    return;
  }
  facts_.arena_bytes = placement.bytes;
  for (std::size_t i = 0; i < places_.size(); ++i) {
    if (belongs_in_arena(places_[i].slot)) places_[i].arena_offset = placement.offsets[i];
  }
  for (std::size_t i = 0; i < instructions_.size(); ++i) {
    if (!runs_by_arena(instructions_[i])) continue;
    instructions_[i].scratch_offset = placement.offsets[places_.size() + i];
  }
}

}  // namespace pyneedle::plan
