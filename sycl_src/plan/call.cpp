#include "plan/call.hpp"

#include <bit>
#include <map>
#include <memory_resource>
#include <unordered_map>

namespace pyneedle::plan {
namespace {

/// Numbers the slots in order of first use.
///
/// An input that nothing writes gets a slot for each offset at which it is read. So slices of one
/// data set have the same structure wherever they start.
class SlotNumbers {
 public:
  SlotNumbers(const Recording& recording, std::span<const Array> stand_ins, Call& call)
      : call_(call) {
    const std::size_t likely = 4 * recording.launches.size();
    buffers_.reserve(likely);
    call.structure.slots.reserve(likely);
    call.bindings.reserve(likely);
    for (const Array& stand_in : stand_ins) buffers_[stand_in.buffer().get()].is_stand_in = true;
    for (const Launch& record : recording.launches) {
      for (const Operand& operand : record.operands) {
        if (is_written(operand)) buffers_[buffer_of(operand)].is_written = true;
      }
    }
  }

  std::size_t of(const std::shared_ptr<Buffer>& buffer, int64_t offset) {
    Known& known = buffers_[buffer.get()];
    const bool is_input = known.is_stand_in || !buffer->is_pending();
    std::vector<Slot>& slots = call_.structure.slots;
    if (known.slot == Use::kAbsent) {
      known.slot = slots.size();
      known.offset = offset;
    } else if (!is_input || known.is_written || offset == known.offset) {
      return known.slot;
    } else if (const auto [other, is_new] = others_.try_emplace({known.slot, offset}, slots.size());
               !is_new) {
      return other->second;
    }
    slots.push_back({is_input ? Role::input : Role::result, &buffer->device(), buffer->kind(),
                     is_input ? 0 : buffer->bytes(), known.is_written});
    call_.bindings.push_back({buffer});
    return slots.size() - 1;
  }

  [[nodiscard]] bool knows(const Buffer* buffer) const { return buffers_.contains(buffer); }

 private:
  struct Known {
    std::size_t slot = Use::kAbsent;
    int64_t offset = 0;
    bool is_written = false;
    bool is_stand_in = false;
  };

  Call& call_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<const Buffer*, Known> buffers_{&memory_};
  std::map<std::pair<std::size_t, int64_t>, std::size_t> others_;
};

/// Narrows each input's slot to the elements that its uses reach.
void trim_inputs(Structure& structure, Bindings& bindings) {
  std::vector<Reach> reaches(structure.slots.size(), {INT64_MAX, INT64_MIN});
  const auto for_each_input = [&](const auto& visit) {
    for (Step& step : structure.steps) {
      for (Use& use : step.uses) {
        if (use.slot != Use::kAbsent && structure.slots[use.slot].role == Role::input &&
            use.shape.product() > 0) {
          visit(use, reaches[use.slot]);
        }
      }
    }
  };
  for_each_input([](const Use& use, Reach& all) {
    const Reach own = reach_of(use.shape, use.strides);
    all = {smaller(all.first, use.offset + own.first), larger(all.last, use.offset + own.last)};
  });
  for_each_input([&](Use& use, const Reach& all) {
    use.offset -= bindings[use.slot].start = all.first;
    structure.slots[use.slot].bytes = (all.last + 1 - all.first) * item_size(use.dtype);
  });
}

ElementwiseParams with_constants_in(std::vector<Scalar>& constants, ElementwiseParams params) {
  Expression& expression = params.expression;
  for (Scalar& constant : std::span(expression.constants).first(expression.constant_count)) {
    constants.push_back(std::exchange(constant, Scalar::of(std::ssize(constants))));
  }
  return params;
}

}  // namespace

Call::Call(Recording& recording, std::span<const Array> stand_ins)
    : awaits_checks(recording.awaits_checks) {
  SlotNumbers numbers(recording, stand_ins, *this);
  structure.steps.reserve(recording.launches.size());
  records.reserve(recording.launches.size());
  for (Launch& record : recording.launches) {
    Step& step = structure.steps.emplace_back(record.kernel, records.size(), std::vector<Use>(),
                                              record.epilogue, record.scratch, record.repeatable);
    step.uses.reserve(record.operands.size());
    for (const Operand& operand : record.operands) {
      const Array& array = operand.array;
      step.uses.push_back(
          Use::of(operand, array ? numbers.of(array.buffer(), array.offset()) : Use::kAbsent));
    }
    if (record.kernel->is_elementwise) {
      step.elementwise = with_constants_in(constants, record.params.as<ElementwiseParams>());
    }
    records.push_back({.params = std::move(record.params),
                       .host_step = std::move(record.host_step),
                       .host_memory = std::move(record.host_memory),
                       .origin = record.origin});
  }
  for (const std::weak_ptr<Buffer>& made : recording.made) {
    const auto buffer = made.lock();
    if (buffer && !numbers.knows(buffer.get())) numbers.of(buffer, 0);  // nothing writes to it
  }
  for (const Binding& binding : bindings) versions_.push_back(binding.buffer->version());
  recording.discard();

  for (std::size_t i = 0; i < bindings.size(); ++i) {
    Role& role = structure.slots[i].role;
    if (role == Role::result && bindings[i].buffer.use_count() == 1) role = Role::temporary;
  }
  for (const Step& step : structure.steps) {
    for (const Use& use : step.kernel->effects.runs_on_host ? step.uses : std::span<const Use>()) {
      Role& role = structure.slots[use.slot].role;
      if (role == Role::temporary) role = Role::result;  // the host may keep it
    }
  }
  trim_inputs(structure, bindings);
  structure.has_aliases = writes_shared_memory(structure.slots, bindings);
}

void Call::finish() {
  for (std::size_t i = 0; i < structure.slots.size(); ++i) {
    const Slot& slot = structure.slots[i];
    if (slot.is_written) bindings[i].buffer->set_version(versions_[i]);
    if (slot.role == Role::result) bindings[i].buffer->note_computed();
  }
  is_finished = true;
}

bool writes_shared_memory(std::span<const Slot> slots, const Bindings& bindings) {
  std::vector<std::pair<std::uintptr_t, std::size_t>> by_address;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const auto address = std::bit_cast<std::uintptr_t>(bindings[i].buffer->data());
    if (slots[i].role == Role::input && address != 0) by_address.emplace_back(address, i);
  }
  std::ranges::sort(by_address);
  std::uintptr_t end_of_any = 0;
  std::uintptr_t end_of_written = 0;
  for (const auto& [address, i] : by_address) {
    if (address < (slots[i].is_written ? end_of_any : end_of_written)) return true;
    const std::uintptr_t end = address + bindings[i].buffer->bytes();
    end_of_any = std::max(end_of_any, end);
    if (slots[i].is_written) end_of_written = std::max(end_of_written, end);
  }
  return false;
}

}  // namespace pyneedle::plan
