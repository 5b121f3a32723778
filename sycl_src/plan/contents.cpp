#include "plan/contents.hpp"

#include <bit>

#include "plan/timeline.hpp"

namespace pyneedle::plan {
namespace {

Lifetime block_for(const Layout& layout, const Layout::Place& place, const Call& call) {
  const std::shared_ptr<Buffer> blank = blank_for(place, call);
  Lifetime block{.bytes = static_cast<std::size_t>(padded_bytes(place.slot.bytes)),
                 .label = blank->label(),
                 .origin = blank->origin(),
                 .saved_by = blank->saved_by()};
  if (place.first_use) block.label.kernel = layout.instructions[*place.first_use].step.kernel->name;
  return block;
}

Lifetime scratch_for(const Step& step, const Call& call) {
  return {.bytes = static_cast<std::size_t>(padded_bytes(step.scratch.most())),
          .label = {.is_scratch = true, .kernel = step.kernel->name},
          .origin = call.records[step.source].origin};
}

/// A result gets its memory when its part of the replay begins, unless temporaries share it.
std::size_t birth_of(const Layout::Place& place, const Layout& layout) {
  const std::size_t first = place.first_use.value_or(0);
  if (place.slot.role != Role::result || place.address) return first;
  return first < layout.second_part ? 0 : layout.second_part;
}

/// A launch may stand for several records, and may store into an older block. So it goes by all of
/// its operands: whatever reads or writes a gradient is a part of backward.
Course::Work work_of(const Layout::Instruction& instruction, const Layout& layout,
                     const Call& call) {
  Course::Work work{.cost = instruction.cost,
                    .is_update = instruction.step.kernel->roles.group_size > 0};
  for (const Use& use : instruction.step.uses) {
    if (use.slot == Use::kAbsent) continue;
    const Layout::Place& place = layout.places[use.slot];
    if (place.slot.role == Role::input || !place.original) continue;
    const std::uint32_t role = call.bindings[*place.original].buffer->origin().role;
    const bool is_written = use.access != Access::read;
    if (role != 0 && (is_written || work.role == 0)) work.role = role;
    work.is_recomputed |= is_written && place.is_recomputed;
  }
  return work;
}

}  // namespace

Course course_of(const Plan& plan, const Call& call) {
  const Layout& layout = plan.layout();
  Course course;
  const auto add = [&](Lifetime block, const std::optional<Address>& address, std::size_t first,
                       std::size_t end, Course::Note note) {
    if (block.bytes == 0) return;
    block.born = static_cast<int64_t>(first);
    block.died = static_cast<int64_t>(end);
    block.address = address ? address->offset : 0;
    note.is_among_results = address && address->is_among_results;
    note.is_in_arena = address && !address->is_among_results;
    course.blocks.push_back(block);
    course.notes.push_back(note);
  };
  // A call with no launch may still have results.
  const std::size_t end = std::max<std::size_t>(layout.instructions.size(), 1);
  for (std::size_t number = 0; number < layout.places.size(); ++number) {
    const Layout::Place& place = layout.places[number];
    const bool is_result = place.slot.role == Role::result;
    if (!is_result && (place.slot.role != Role::temporary || !place.first_use)) continue;
    const std::size_t value = place.original.value_or(number);
    add(block_for(layout, place, call), place.address, birth_of(place, layout),
        is_result ? end : place.last_use + 1,
        {static_cast<int64_t>(value), layout.places[value].slot.bytes, is_result,
         place.is_recomputed, place.is_slice});
  }
  for (std::size_t at = 0; at < layout.instructions.size(); ++at) {
    const Step& step = layout.instructions[at].step;
    add(scratch_for(step, call), layout.instructions[at].scratch, at, at + 1,
        {-1, step.scratch.most()});
    course.work.push_back(work_of(layout.instructions[at], layout, call));
  }
  return course;
}

BufferBytes buffers_of(const Call& call, Role role) {
  BufferBytes buffers;
  for (std::size_t i = 0; i < call.structure.slots.size(); ++i) {
    const Buffer* buffer = call.bindings[i].buffer.get();
    if (call.structure.slots[i].role != role) continue;
    if (role == Role::input && buffer->data() == nullptr) continue;
    buffers[std::bit_cast<std::uintptr_t>(buffer)] = padded_bytes(buffer->bytes());
  }
  return buffers;
}

std::size_t temporary_gradient_bytes(const Structure& structure) {
  std::unordered_set<std::size_t> seen;
  std::size_t bytes = 0;
  for (const Step& step : structure.steps) {
    const Roles& roles = step.kernel->roles;
    if (roles.group_size == 0 || roles.gradient == kNoOperand) continue;
    for (std::size_t i = roles.gradient; i < step.uses.size(); i += roles.group_size) {
      const Slot& slot = structure.slots[step.uses[i].slot];
      if (slot.role == Role::temporary && seen.insert(step.uses[i].slot).second) {
        bytes += padded_bytes(slot.bytes);
      }
    }
  }
  return bytes;
}

}  // namespace pyneedle::plan
