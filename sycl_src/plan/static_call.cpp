#include "plan/static_call.hpp"

namespace pyneedle::plan {

Array stand_in_for(const Array& array) {
  const Reach reach = array.size() > 0 ? reach_of(array.shape(), array.strides()) : Reach{0, -1};
  const Array memory = Array::empty(array.device(), {reach.last + 1 - reach.first}, array.dtype(),
                                    array.buffer()->kind());
  return memory.as_strided(array.shape(), array.strides(), -reach.first);
}

StaticCall::StaticCall(Recording& recording, std::span<const Array> stand_ins,
                       std::span<const Array> outputs)
    : call_(recording, stand_ins) {
  Bindings& bindings = call_.bindings;
  std::unordered_map<const Buffer*, std::size_t> argument_of;
  for (const Array& stand_in : stand_ins) {
    argument_of.emplace(stand_in.buffer().get(), stand_ins_.size());
    stand_ins_.push_back(moved_to(stand_in, stand_in.buffer()->twin()));
    bindings.push_back({stand_in.buffer()});
  }
  std::unordered_map<const Buffer*, std::size_t> last_binding;
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    std::shared_ptr<Buffer>& buffer = bindings[i].buffer;
    if (!buffer->is_pending()) continue;
    last_binding[buffer.get()] = i;
    const auto argument = argument_of.find(buffer.get());
    if (argument != argument_of.end()) filled_.emplace_back(i, argument->second);
    buffer = buffer->twin();
  }
  for (const Array& output : outputs) {
    outputs_.push_back(Use::of(reads(output), last_binding.at(output.buffer().get())));
  }
}

bool StaticCall::fits(std::span<const Array> arguments) const {
  const auto is_alike = [](const Array& a, const Array& b) {
    return a.dtype() == b.dtype() && a.shape() == b.shape() && a.strides() == b.strides() &&
           &a.device() == &b.device() && a.buffer()->kind() == b.buffer()->kind();
  };
  return std::ranges::equal(arguments, stand_ins_, is_alike);
}

std::optional<Bindings> StaticCall::bind(std::span<const Array> arguments) const {
  if (!fits(arguments)) fail("a static call needs arguments with the recorded layouts");
  const std::vector<Slot>& slots = call_.structure.slots;
  Bindings bindings = call_.bindings;
  for (const auto& [slot, position] : filled_) {
    const Array& argument = arguments[position];
    require_usable(
        {argument, slot < slots.size() && slots[slot].is_written ? Access::write : Access::read});
    bindings[slot].buffer = argument.buffer();
    bindings[slot].start += argument.offset() - stand_ins_[position].offset();
  }
  if (writes_shared_memory(slots, bindings)) return std::nullopt;
  return bindings;
}

std::optional<std::vector<Array>> StaticCall::replay(std::span<const Array> arguments,
                                                     Planner& planner) const {
  std::optional<Bindings> bindings = bind(arguments);
  if (!bindings) return std::nullopt;
  for (std::size_t i = 0; i < call_.structure.slots.size(); ++i) {
    std::shared_ptr<Buffer>& buffer = (*bindings)[i].buffer;
    if (call_.structure.slots[i].role == Role::result) buffer = buffer->twin();
  }
  planner.replay(call_, *bindings);
  std::vector<Array> outputs;
  outputs.reserve(outputs_.size());
  for (const Use& use : outputs_) {
    const Binding& binding = (*bindings)[use.slot];
    outputs.push_back(use.on(binding.buffer, binding.start).array);
  }
  return outputs;
}

}  // namespace pyneedle::plan
