#include "plan/program.hpp"

#include <utility>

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

bool Program::is_barrier(const Launch& record) const {
  const auto writes_input = [&](const Operand& operand) {
    return is_written(operand) && role_of(buffer_of(operand)) == Role::input;
  };
  return record.kernel != nullptr &&
         (record.kernel->effects.runs_on_host ||
          (structure_->has_aliases && std::ranges::any_of(record.operands, writes_input)));
}

int64_t Program::drop_cleared() {
  return static_cast<int64_t>(
      std::erase_if(launches, [](const Launch& record) { return record.kernel == nullptr; }));
}

bool same_layout(const Array& a, const Array& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.extent(axis) > 1 && a.stride(axis) != b.stride(axis)) return false;
  }
  return true;
}

bool same_view(const Array& a, const Array& b) {
  return a.buffer() == b.buffer() && a.offset() == b.offset() && same_layout(a, b);
}

bool fills_buffer(const Array& array) {
  return array.size() > 0 && array.is_dense(array.order()) &&
         std::cmp_equal(array.size() * item_size(array.dtype()), array.buffer()->bytes());
}

}  // namespace pyneedle::plan
