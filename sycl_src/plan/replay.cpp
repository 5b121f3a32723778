// Running a plan.

#include <bit>

#include "kernels/elementwise/elementwise.hpp"
#include "launch/control.hpp"
#include "plan/plan.hpp"

namespace pyneedle::plan {
namespace {

/// Each element of a broadcast view once, so that it can be written.
Array without_repeats(const Array& array) {
  Dims shape = array.shape();
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (array.stride(axis) == 0) shape[axis] = smaller(shape[axis], 1);
  }
  return array.as_strided(shape, array.strides(), array.offset());
}

}  // namespace

std::optional<Plan::Bindings> Plan::bind(std::span<const Array> inputs) const {
  if (inputs.size() != inputs_.size()) return std::nullopt;
  Bindings bindings(slots_.size());
  for (std::size_t i = 0; i < slots_.size(); ++i) bindings[i].buffer = slots_[i].buffer;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Array& input = inputs[i];
    const View& view = inputs_[i];
    const Slot& slot = slots_[view.slot];
    if (input.dtype() != view.dtype || input.shape() != view.shape ||
        input.strides() != view.strides || &input.device() != slot.device ||
        input.buffer()->kind() != slot.kind) {
      return std::nullopt;
    }
    if (slot.written && input.buffer()->is_read_only()) {
      fail("the step writes to a tensor that another library lent as read-only: clone() it first");
    }
    // Inputs that were views of one buffer must still be, and as far apart.
    Binding& binding = bindings[view.slot];
    const int64_t shift = input.offset() - view.offset;
    if (!binding.buffer) binding = {input.buffer(), shift};
    if (binding.buffer != input.buffer() || binding.shift != shift) return std::nullopt;
  }

  // The recording and the rewrites took two slots for two buffers, which matters if one is written.
  std::vector<std::pair<std::uintptr_t, bool>> uses;
  uses.reserve(slots_.size());
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Buffer* buffer = bindings[i].buffer.get();
    if (buffer != nullptr) {
      uses.emplace_back(std::bit_cast<std::uintptr_t>(buffer), slots_[i].written);
    }
  }
  std::ranges::sort(uses);
  const auto clash = [](const auto& a, const auto& b) { return a.first == b.first && b.second; };
  if (std::ranges::adjacent_find(uses, clash) != uses.end()) return std::nullopt;
  return bindings;
}

Array Plan::resolve(const View& view, const Bindings& bindings) {
  const Binding& binding = bindings[view.slot];
  return {binding.buffer, view.dtype, view.shape, view.strides, view.offset + binding.shift};
}

std::shared_ptr<Buffer> Plan::new_buffer(const Slot& slot, std::byte* arena) {
  if (!slot.arena_offset) {
    return Array::empty(*slot.device, slot.shape, slot.dtype, slot.kind).buffer();
  }
  // The arena outlives the replay, so the pointer needs no owner.
  std::shared_ptr<std::byte> memory(std::shared_ptr<void>(), arena + *slot.arena_offset);
  return std::make_shared<Buffer>(*slot.device, std::move(memory), slot.bytes, slot.kind);
}

/// A host step knows only the arrays that it was recorded with, so this replay's go through them.
void Plan::run_host_step(const Instruction& instruction, const Bindings& bindings) {
  const std::vector<Operand>& recorded = instruction.record.operands;
  for (const auto& [operand, view] : instruction.views) {
    assign(without_repeats(recorded[operand].array), without_repeats(resolve(view, bindings)));
  }
  submit(instruction.record);
  for (const auto& [operand, view] : instruction.views) {
    if (!is_written(recorded[operand])) continue;
    assign(without_repeats(resolve(view, bindings)), without_repeats(recorded[operand].array));
  }
}

void Plan::run(Bindings& bindings, std::byte* arena) const {
  Launch record;
  for (const Instruction& instruction : instructions_) {
    if (instruction.record.host_step) {
      run_host_step(instruction, bindings);
      continue;
    }
    for (const std::size_t slot : instruction.born) {
      bindings[slot].buffer = new_buffer(slots_[slot], arena);
    }
    record = instruction.record;
    for (const auto& [operand, view] : instruction.views) {
      record.operands[operand].array = resolve(view, bindings);
      if (slots_[view.slot].role == Role::input && is_written(record.operands[operand])) {
        await_checks(*instruction.device);
      }
    }
    if (const auto offset = instruction.scratch_offset) {
      submit(record, {arena + *offset, record.scratch.most()});
    } else {
      submit(record);
    }
    record.operands.clear();
    for (const std::size_t slot : instruction.dying) bindings[slot] = {};
  }
}

std::optional<std::vector<Array>> Plan::replay(std::span<const Array> inputs, Arena& arena) const {
  if (Recording::current() != nullptr) fail<RecordingError>("a recording cannot hold a replay");
  std::optional<Bindings> bindings = bind(inputs);
  if (!bindings) return std::nullopt;

  // Memory comes before any launch, so that running out of it changes no state.
  const Arena::Turn turn(arena);
  std::byte* memory = arena_device_ != nullptr
                          ? turn.memory(*arena_device_, facts_.arena_bytes, most_arena_bytes_)
                          : nullptr;
  std::vector<Array> results;
  results.reserve(results_.size());
  for (const View& view : results_) {
    std::shared_ptr<Buffer>& buffer = (*bindings)[view.slot].buffer;
    if (!buffer) buffer = new_buffer(slots_[view.slot], memory);
    results.push_back(resolve(view, *bindings));
  }
  blocking([&] { run(*bindings, memory); });
  return results;
}

}  // namespace pyneedle::plan
