// Running a plan.

#include "launch/chain.hpp"
#include "launch/slicing.hpp"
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

/// Null if there is no address, or no block for it.
std::byte* pointer_to(const std::optional<Address>& address, const PlanMemory& memory) {
  if (!address) return nullptr;
  std::byte* start = memory.arena;
  if (address->is_among_results) start = memory.results ? memory.results->data() : nullptr;
  return start == nullptr ? nullptr : start + address->offset;
}

/// `owner` may be null, for memory that outlives the replay.
std::shared_ptr<Buffer> buffer_at(std::byte* pointer, const Slot& slot,
                                  const std::shared_ptr<Allocation>& owner) {
  return std::make_shared<Buffer>(*slot.device, std::shared_ptr<std::byte>(owner, pointer),
                                  slot.bytes, slot.kind);
}

}  // namespace

void Plan::run(std::span<const Layout::Instruction> instructions, const Call& call,
               Bindings& bindings, const PlanMemory& memory) const {
  const std::vector<Layout::Place>& places = layout_.places;
  Launch record;
  for (const Layout::Instruction& instruction : instructions) {
    const Step& step = instruction.step;
    for (const std::size_t number : instruction.born) {
      const Layout::Place& place = places[number];
      std::byte* pointer = pointer_to(place.address, memory);
      bindings[number] = {pointer == nullptr ? blank_for(place, call)
                                             : buffer_at(pointer, place.slot, nullptr)};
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
      changes_state |= use.access != Access::read && places[use.slot].slot.role == Role::input;
    }
    if (changes_state) await_checks(record.device());
    if (const auto before = instruction.before; before && step.kernel->slicing->adapt != nullptr) {
      step.kernel->slicing->adapt(record, *before);
    }
    if (std::byte* scratch = pointer_to(instruction.scratch, memory)) {
      submit(record, {scratch, step.scratch.most()});
    } else {
      submit(record);
    }
    record.operands.clear();
    for (const std::size_t number : instruction.dying) bindings[number] = {};
  }
  if (call.awaits_checks && device() != nullptr) await_checks(*device());
}

void Plan::replay(const Call& call, Bindings& bindings, const PlanMemory& memory, Part part) const {
  if (Recording::current() != nullptr) fail<RecordingError>("a recording cannot hold a replay");
  // Memory comes before any launch, so that running out of it changes no state.
  for (std::size_t i = 0; i < structure_.slots.size(); ++i) {
    const Layout::Place& place = layout_.places[i];
    const Part made_in = place.first_use ? layout_.part_at(*place.first_use) : Part::first;
    if (place.slot.role != Role::result || made_in != part) continue;
    if (std::byte* pointer = pointer_to(place.address, memory)) {
      bindings[i].buffer = buffer_at(pointer, place.slot, memory.results);
    } else {
      bindings[i].buffer->back();
    }
  }
  bindings.resize(std::max(bindings.size(), layout_.places.size()));
  const std::span all(layout_.instructions);
  const std::size_t pause = layout_.second_part;
  blocking([&] {
    run(part == Part::first ? all.first(pause) : all.subspan(pause), call, bindings, memory);
  });
}

}  // namespace pyneedle::plan
