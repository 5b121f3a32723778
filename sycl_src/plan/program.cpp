#include "plan/program.hpp"

#include "plan/pause.hpp"

namespace pyneedle::plan {

Program::Program(const Structure& structure) : structure_(&structure) {
  // No later sum of sizes, with scratch and repeats, can then wrap around.
  constexpr std::size_t kMostBytes = std::size_t{1} << 60;
  std::size_t total_bytes = 0;
  std::vector<std::shared_ptr<Buffer>> buffers;
  for (const Slot& slot : structure.slots) {
    total_bytes += slot.bytes;
    if (total_bytes > kMostBytes) fail("a step's tensors add up to over ", kMostBytes, " bytes");
    buffers.push_back(std::make_shared<Buffer>(*slot.device, slot.bytes, slot.kind));
    (*placeholders_)[buffers.back().get()] = {buffers.back(), buffers.size() - 1};
  }
  for (const Step& step : structure.steps) {
    const bool is_open = step.elementwise && std::ranges::none_of(step.uses, &Use::slides);
    Launch& record = launches.emplace_back(
        Launch{.kernel = step.kernel,
               .params = is_open ? Params(*step.elementwise) : Params(Source{step.source}),
               .epilogue = step.epilogue,
               .scratch = step.scratch,
               .repeatable = step.repeatable});
    for (const Use& use : step.uses) {
      record.operands.push_back(use.slot == Use::kAbsent ? Operand{{}, use.access}
                                                         : use.on(buffers[use.slot], 0));
    }
  }
}

std::optional<std::size_t> Program::slot_of(const Buffer* buffer) const {
  const auto found = placeholders_->find(buffer);
  return found == placeholders_->end() ? std::nullopt : std::optional(found->second.slot);
}

Role Program::role_of(const Buffer* buffer) const {
  const auto slot = slot_of(buffer);
  return slot ? structure_->slots[*slot].role : Role::temporary;
}

bool Program::writes_input(const Launch& record) const {
  return std::ranges::any_of(record.operands, [&](const Operand& operand) {
    return is_written(operand) && is_input(buffer_of(operand));
  });
}

bool Program::has_sliding_offset(const Launch& record) const {
  const auto* source = record.params.if_is<Source>();
  return source != nullptr &&
         std::ranges::any_of(structure_->steps[source->position].uses, &Use::slides);
}

bool Program::has_hidden_effects(const Launch& record) const {
  return record.kernel != nullptr &&
         (record.kernel->effects.runs_on_host || (structure_->has_aliases && writes_input(record)));
}

bool Program::is_barrier(const Launch& record) const {
  return record.kernel == &kPause || has_hidden_effects(record);
}

int64_t Program::drop_cleared() {
  return static_cast<int64_t>(
      std::erase_if(launches, [](const Launch& record) { return record.kernel == nullptr; }));
}

void mark_as_slice(Launch& record, int64_t before) {
  if (const auto* source = record.params.if_is<Program::Source>()) {
    record.params = Params(Program::Source{source->position, source->before.value_or(0) + before});
  }
}

bool is_slice(const Launch& record) {
  const auto* source = record.params.if_is<Program::Source>();
  return source != nullptr && source->before;
}

void redirect(Launch& record, const Buffer* from, const std::shared_ptr<Buffer>& to) {
  for (Operand& operand : record.operands) {
    if (buffer_of(operand) == from) operand.array = moved_to(operand.array, to);
  }
}

bool commute(const Launch& a, const Launch& b) {
  for (const Operand& first : a.operands) {
    for (const Operand& second : b.operands) {
      if (buffer_of(first) == buffer_of(second) && (is_written(first) || is_written(second))) {
        return false;
      }
    }
  }
  return true;
}

const Array* stored_in(const Launch& writer, const Buffer* buffer) {
  if (std::ranges::count(writer.operands, buffer, buffer_of) != 1) return nullptr;
  const Operand& operand = *std::ranges::find(writer.operands, buffer, buffer_of);
  return operand.access == Access::write && fills_buffer(operand.array) ? &operand.array : nullptr;
}

bool can_overwrite(const Launch& record, const Operand& input) {
  std::uint32_t allowed = ~0U;
  if (elementwise_of(record) == nullptr) {
    allowed = record.epilogue.chain ? 0 : fusion_of(record).overwrites_operands;
  }
  if (allowed == 0 || !input.array || is_written(input)) return false;
  for (const Operand& other : record.operands) {
    const bool is_allowed = (allowed & 1U) != 0 && same_view(other.array, input.array);
    if (buffer_of(other) == buffer_of(input) && !is_allowed) return false;
    allowed >>= 1U;
  }
  const Array& out = record.array(record.kernel->roles.result);
  return input.array.buffer() != out.buffer() && fills_buffer(out) && fills_buffer(input.array) &&
         same_layout(out, input.array) && out.buffer()->kind() == input.array.buffer()->kind();
}

Users users_of_temporaries(const Program& program) {
  Users users;
  for (std::size_t i = 0; i < program.launches.size(); ++i) {
    for (const Operand& operand : program.launches[i].operands) {
      if (!operand.array || !program.is_temporary(buffer_of(operand))) continue;
      std::vector<std::size_t>& list = users[buffer_of(operand)];
      if (list.empty() || list.back() != i) list.push_back(i);
    }
  }
  return users;
}

}  // namespace pyneedle::plan
