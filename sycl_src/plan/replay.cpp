// Running a plan.

#include "launch/chain.hpp"
#include "plan/plan.hpp"

namespace pyneedle::plan {
namespace {

void bind_constants(Expression& expression, const Call& call) {
  for (Scalar& constant : std::span(expression.constants).first(expression.constant_count)) {
    constant = call.constants[constant.whole];
  }
}

/// Fills in all of `record` but its operands, with the numbers of this call.
void take_values(Launch& record, const Step& step, const Call& call) {
  record.kernel = step.kernel;
  record.epilogue = step.epilogue;
  record.scratch = step.scratch;
  if (step.elementwise) {
    ElementwiseParams params = *step.elementwise;
    bind_constants(params.expression, call);
    record.params = Params(params);
    return;
  }
  if (step.epilogue.chain && step.epilogue.chain->expression.constant_count > 0) {
    auto chain = std::make_shared<Chain>(*step.epilogue.chain);
    bind_constants(chain->expression, call);
    record.epilogue.chain = std::move(chain);
  }
  const Launch& source = call.records[step.source];
  record.params = source.params;
  record.host_step = source.host_step;
  record.origin = source.origin;
}

}  // namespace

std::shared_ptr<Buffer> Plan::blank_for(const Place& place, const Call& call) {
  if (place.original) return call.bindings[*place.original].buffer->twin();
  return std::make_shared<Buffer>(*place.slot.device, place.slot.bytes, place.slot.kind);
}

void Plan::run(std::span<const Instruction> instructions, const Call& call, Bindings& bindings,
               std::byte* arena) const {
  Launch record;
  for (const Instruction& instruction : instructions) {
    const Step& step = instruction.step;
    for (const std::size_t number : instruction.born) {
      const Place& place = places_[number];
      if (arena != nullptr && place.arena_offset) {
        // The arena outlives the replay, so the pointer needs no owner.
        std::shared_ptr<std::byte> memory(std::shared_ptr<void>(), arena + *place.arena_offset);
        bindings[number] = {std::make_shared<Buffer>(*device_, std::move(memory), place.slot.bytes,
                                                     UsmKind::device)};
      } else {
        bindings[number] = {blank_for(place, call)};
      }
    }
    take_values(record, step, call);
    bool changes_state = false;
    for (const Use& use : step.uses) {
      if (use.slot == Use::kAbsent) {
        record.operands.push_back({{}, use.access});
        continue;
      }
      const Binding& binding = bindings[use.slot];
      const Use& placed =
          use.slides ? call.structure.steps[step.source].uses[record.operands.size()] : use;
      record.operands.push_back(placed.on(binding.buffer, binding.start));
      changes_state |= use.access != Access::read && places_[use.slot].slot.role == Role::input;
    }
    if (changes_state) await_checks(record.device());
    if (const auto offset = instruction.scratch_offset; offset && arena != nullptr) {
      submit(record, {arena + *offset, step.scratch.most()});
    } else {
      submit(record);
    }
    record.operands.clear();
    for (const std::size_t number : instruction.dying) bindings[number] = {};
  }
  if (call.awaits_checks && device_ != nullptr) await_checks(*device_);
}

void Plan::replay(const Call& call, Bindings& bindings, std::byte* arena, Part part) const {
  if (Recording::current() != nullptr) fail<RecordingError>("a recording cannot hold a replay");
  // Memory comes before any launch, so that running out of it changes no state.
  for (std::size_t i = 0; i < structure_.slots.size(); ++i) {
    const Place& place = places_[i];
    if (place.slot.role == Role::result && place.first_part.value_or(Part::first) == part) {
      bindings[i].buffer->back();
    }
  }
  bindings.resize(std::max(bindings.size(), places_.size()));
  const std::span all(instructions_);
  blocking([&] {
    run(part == Part::first ? all.first(second_part_) : all.subspan(second_part_), call, bindings,
        arena);
  });
}

}  // namespace pyneedle::plan
