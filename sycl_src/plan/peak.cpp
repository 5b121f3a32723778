// What a plan holds when it is fullest, for memory traces and errors.

#include "plan/plan.hpp"
#include "plan/timeline.hpp"

namespace pyneedle::plan {

Lifetime Plan::block_for(const Place& place, const Call& call) {
  const std::shared_ptr<Buffer> blank = blank_for(place, call);
  return {.bytes = static_cast<std::size_t>(padded_bytes(place.slot.bytes)),
          .address = place.arena_offset.value_or(0),
          .label = blank->label(),
          .origin = blank->origin(),
          .saved_by = blank->saved_by()};
}

std::vector<Lifetime> Plan::results(const Call& call) const {
  std::vector<Lifetime> blocks;
  for (const Place& place : places_) {
    if (place.slot.role == Role::result) blocks.push_back(block_for(place, call));
  }
  return blocks;
}

std::vector<Lifetime> Plan::at_peak(const Call& call) const {
  const auto bytes_of = [&](std::size_t place) -> std::size_t {
    return places_[place].arena_offset ? padded_bytes(places_[place].slot.bytes) : 0;
  };
  const auto scratch_of = [](const Instruction& instruction) -> std::size_t {
    return instruction.scratch_offset ? padded_bytes(instruction.step.scratch.most()) : 0;
  };

  std::size_t live = 0;
  std::size_t most = 0;
  std::size_t peak = 0;
  std::vector<std::size_t> last_use(places_.size());
  for (std::size_t at = 0; at < instructions_.size(); ++at) {
    const Instruction& instruction = instructions_[at];
    for (const std::size_t place : instruction.born) live += bytes_of(place);
    if (live + scratch_of(instruction) > most) {
      most = live + scratch_of(instruction);
      peak = at;
    }
    for (const std::size_t place : instruction.dying) {
      live -= bytes_of(place);
      last_use[place] = at;
    }
  }
  if (most == 0) return {};

  std::vector<Lifetime> blocks;
  for (const Instruction& instruction : std::span(instructions_).first(peak + 1)) {
    for (const std::size_t number : instruction.born) {
      const Place& place = places_[number];
      if (!place.arena_offset || last_use[number] < peak) continue;
      blocks.push_back(block_for(place, call));
      blocks.back().label.kernel = instruction.step.kernel->name;
    }
  }
  const Instruction& busiest = instructions_[peak];
  if (busiest.scratch_offset && scratch_of(busiest) > 0) {
    blocks.push_back({.bytes = scratch_of(busiest),
                      .address = *busiest.scratch_offset,
                      .label = {.is_scratch = true, .kernel = busiest.step.kernel->name},
                      .origin = call.records[busiest.step.source].origin});
  }
  return blocks;
}

}  // namespace pyneedle::plan
