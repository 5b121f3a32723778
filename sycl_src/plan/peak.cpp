// What a plan's arena holds when it is fullest, for memory traces.

#include "plan/placement.hpp"
#include "plan/plan.hpp"

namespace pyneedle::plan {

void Plan::note_peak() {
  facts_.at_peak.clear();
  if (facts_.arena_bytes == 0) return;
  const auto bytes_of = [&](std::size_t slot) {
    return slots_[slot].arena_offset ? round_up(slots_[slot].bytes, kBlockAlignment) : 0;
  };
  const auto scratch_of = [](const Instruction& instruction) {
    const std::size_t bytes = instruction.record.scratch.most();
    return instruction.scratch_offset ? round_up(bytes, kBlockAlignment) : 0;
  };
  const auto with_operands = [&](const Instruction& instruction, std::vector<const Buffer*> known) {
    for (const bool written : {true, false}) {
      for (const auto& [operand, view] : instruction.views) {
        if ((instruction.record.operands[operand].access != Access::read) == written) {
          known.push_back(slots_[view.slot].recorded);
        }
      }
    }
    return known;
  };

  std::size_t live = 0;
  std::size_t most = 0;
  std::size_t peak = 0;
  std::vector<std::size_t> last_use(slots_.size());
  for (std::size_t step = 0; step < instructions_.size(); ++step) {
    const Instruction& instruction = instructions_[step];
    for (const std::size_t slot : instruction.born) live += bytes_of(slot);
    if (live + scratch_of(instruction) > most) {
      most = live + scratch_of(instruction);
      peak = step;
    }
    for (const std::size_t slot : instruction.dying) {
      live -= bytes_of(slot);
      last_use[slot] = step;
    }
  }

  for (const Instruction& instruction : std::span(instructions_).first(peak + 1)) {
    for (const std::size_t number : instruction.born) {
      const Slot& slot = slots_[number];
      if (!slot.arena_offset || last_use[number] < peak) continue;
      facts_.at_peak.push_back({*slot.arena_offset, bytes_of(number), false, name_of(slot.dtype),
                                slot.shape, instruction.record.kernel->name,
                                with_operands(instruction, {slot.recorded})});
    }
  }
  const Instruction& busiest = instructions_[peak];
  if (busiest.scratch_offset && scratch_of(busiest) > 0) {
    facts_.at_peak.push_back({*busiest.scratch_offset, scratch_of(busiest), true, "", Dims(),
                              busiest.record.kernel->name, with_operands(busiest, {})});
  }
}

}  // namespace pyneedle::plan
