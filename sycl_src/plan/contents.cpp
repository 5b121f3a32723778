#include "plan/contents.hpp"

#include <numeric>

#include "plan/timeline.hpp"

namespace pyneedle::plan {
namespace {

Lifetime block_for(const Layout& layout, const Layout::Place& place, const Call& call) {
  const std::shared_ptr<Buffer> blank = blank_for(place, call);
  Lifetime block{.bytes = static_cast<std::size_t>(padded_bytes(place.slot.bytes)),
                 .address = place.address ? place.address->offset : 0,
                 .label = blank->label(),
                 .origin = blank->origin(),
                 .saved_by = blank->saved_by()};
  if (place.first_use) block.label.kernel = layout.instructions[*place.first_use].step.kernel->name;
  return block;
}

Lifetime scratch_for(const Layout::Instruction& instruction, const Call& call) {
  const Step& step = instruction.step;
  return {.bytes = static_cast<std::size_t>(padded_bytes(step.scratch.most())),
          .address = instruction.scratch ? instruction.scratch->offset : 0,
          .label = {.is_scratch = true, .kernel = step.kernel->name},
          .origin = call.records[step.source].origin};
}

bool is_in_arena(const std::optional<Address>& address) {
  return address && !address->is_among_results;
}

std::size_t fullest_step(const Layout& layout) {
  std::vector<int64_t> fill(layout.instructions.size() + 1);
  const auto add = [&](std::size_t first, std::size_t last, std::size_t bytes) {
    fill[first] += padded_bytes(bytes);
    fill[last + 1] -= padded_bytes(bytes);
  };
  for (const Layout::Place& place : layout.places) {
    if (is_in_arena(place.address))
      add(place.first_use.value_or(0), place.last_use, place.slot.bytes);
  }
  for (std::size_t at = 0; at < layout.instructions.size(); ++at) {
    const Layout::Instruction& instruction = layout.instructions[at];
    if (is_in_arena(instruction.scratch)) add(at, at, instruction.step.scratch.most());
  }
  std::partial_sum(fill.begin(), fill.end(), fill.begin());
  return std::ranges::max_element(fill) - fill.begin();
}

}  // namespace

std::vector<Lifetime> at_peak(const Plan& plan, const Call& call) {
  const Layout& layout = plan.layout();
  if (layout.facts.arena_bytes == 0) return {};
  const std::size_t peak = fullest_step(layout);
  std::vector<Lifetime> blocks;
  for (const Layout::Place& place : layout.places) {
    if (is_in_arena(place.address) && place.first_use <= peak && peak <= place.last_use) {
      blocks.push_back(block_for(layout, place, call));
    }
  }
  const Layout::Instruction& busiest = layout.instructions[peak];
  if (is_in_arena(busiest.scratch)) blocks.push_back(scratch_for(busiest, call));
  return blocks;
}

std::vector<Lifetime> results_of(const Plan& plan, const Call& call) {
  std::vector<Lifetime> blocks;
  for (const Layout::Place& place : plan.layout().places) {
    if (place.slot.role == Role::result) blocks.push_back(block_for(plan.layout(), place, call));
  }
  return blocks;
}

Course course_of(const Plan& plan, const Call& call) {
  const Layout& layout = plan.layout();
  Course course;
  const auto add = [&](Lifetime block, std::size_t first, std::size_t end, Course::Note note) {
    block.born = static_cast<int64_t>(first);
    block.died = static_cast<int64_t>(end);
    if (block.bytes == 0) return;
    course.blocks.push_back(block);
    course.notes.push_back(note);
  };
  for (const Layout::Place& place : layout.places) {
    const bool is_result = place.slot.role == Role::result;
    if (!is_result && (place.slot.role != Role::temporary || !place.first_use)) continue;
    const std::size_t value = place.original.value_or(&place - layout.places.data());
    add(block_for(layout, place, call),
        is_result && !place.address ? 0 : place.first_use.value_or(0),
        is_result ? layout.instructions.size() : place.last_use + 1,
        {static_cast<int64_t>(value), layout.places[value].slot.bytes, is_result,
         place.is_recomputed, place.is_slice});
  }
  for (std::size_t at = 0; at < layout.instructions.size(); ++at) {
    const Layout::Instruction& instruction = layout.instructions[at];
    add(scratch_for(instruction, call), at, at + 1, {-1, instruction.step.scratch.most()});
    course.costs.push_back(instruction.cost);
  }
  return course;
}

}  // namespace pyneedle::plan
