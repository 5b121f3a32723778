#include "plan/static_call.hpp"

namespace pyneedle::plan {
namespace {

bool is_alike(const Array& a, const Array& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && a.strides() == b.strides() &&
         &a.device() == &b.device() && a.buffer()->kind() == b.buffer()->kind();
}

}  // namespace

Array stand_in_for(const Array& array) {
  const Reach reach = array.size() > 0 ? reach_of(array.shape(), array.strides()) : Reach{0, -1};
  const Array memory = Array::empty(array.device(), {reach.last + 1 - reach.first}, array.dtype(),
                                    array.buffer()->kind());
  return memory.as_strided(array.shape(), array.strides(), -reach.first);
}

StaticCall::StaticCall(Recording& recording, std::span<const Array> stand_ins,
                       std::span<const Array> outputs)
    : call_(recording, stand_ins), filled_(stand_ins.size()) {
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
    if (argument != argument_of.end()) filled_[argument->second].push_back(i);
    buffer = buffer->twin();
  }
  for (const Array& output : outputs) {
    outputs_.push_back(Use::of(reads(output), last_binding.at(output.buffer().get())));
  }
}

bool StaticCall::fits(std::span<const Array> arguments) const {
  return std::ranges::equal(arguments, stand_ins_, is_alike);
}

bool StaticCall::is_written(std::size_t slot) const {
  return slot < call_.structure.slots.size() && call_.structure.slots[slot].is_written;
}

std::vector<std::size_t> StaticCall::written_arguments() const {
  std::vector<std::size_t> positions;
  for (std::size_t position = 0; position < filled_.size(); ++position) {
    const auto writes_to = [&](std::size_t slot) { return is_written(slot); };
    if (std::ranges::any_of(filled_[position], writes_to)) positions.push_back(position);
  }
  return positions;
}

Bindings StaticCall::unbound() const {
  Bindings bindings = call_.bindings;
  for (std::size_t i = 0; i < call_.structure.slots.size(); ++i) {
    std::shared_ptr<Buffer>& buffer = bindings[i].buffer;
    if (call_.structure.slots[i].role == Role::result) buffer = buffer->twin();
  }
  return bindings;
}

void StaticCall::bind(Bindings& bindings, std::size_t position, const Array& argument) const {
  const Array& stand_in = stand_ins_.at(position);
  if (!is_alike(argument, stand_in))
    fail("a static call needs arguments with the recorded layouts");
  for (const std::size_t slot : filled_[position]) {
    require_usable({argument, is_written(slot) ? Access::write : Access::read});
    bindings[slot] = {argument.buffer(),
                      call_.bindings[slot].start + argument.offset() - stand_in.offset()};
  }
}

std::vector<Array> StaticCall::outputs(const Bindings& bindings, std::size_t from,
                                       std::size_t to) const {
  std::vector<Array> arrays;
  for (std::size_t position = from; position < to; ++position) {
    const Use& use = outputs_.at(position);
    arrays.push_back(use.on(bindings[use.slot].buffer, bindings[use.slot].start).array);
  }
  return arrays;
}

std::optional<std::vector<Array>> StaticCall::replay(std::span<const Array> arguments,
                                                     Planner& planner) const {
  if (arguments.size() != argument_count()) {
    fail("a static call takes ", argument_count(), " arguments, not ", arguments.size());
  }
  Bindings bindings = unbound();
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    bind(bindings, position, arguments[position]);
  }
  if (writes_shared_memory(call_.structure.slots, bindings)) return std::nullopt;
  planner.replay(call_, bindings);
  return outputs(bindings, 0, output_count());
}

}  // namespace pyneedle::plan
