// Making a plan. replay.cpp runs it.

#include "plan/plan.hpp"

#include "plan/placement.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::plan {

Plan::Plan(Program program, const PlanOptions& options) {
  facts_.recorded_launches = std::ssize(program.launches);
  note_made_buffers(program);
  rewrite(program, options.rewrites, false);
  if (options.budget) {
    fit_to_budget(program, options, *options.budget);
  } else {
    lay_out_with_cheap_savings(program, options);
  }
}

std::size_t Plan::lay_out(Program program, const PlanOptions& options) {
  rewrite(program, options.rewrites, true);
  compile(program);
  find_lifetimes();
  place_temporaries(options.use_arena);
  note_peak();
  return facts_.step_bytes;
}

void Plan::note_made_buffers(const Program& program) {
  // No later sum of sizes, with scratch and repeats, can then wrap around.
  constexpr std::size_t kMostBytes = std::size_t{1} << 60;
  std::size_t total_bytes = 0;
  std::unordered_set<const Buffer*> seen;
  const auto note = [&](const Array& array) {
    const Buffer* buffer = array.buffer().get();
    if (buffer != nullptr && buffer->data() == nullptr && buffer->bytes() > 0 &&
        !program.is_hosted(buffer) && seen.insert(buffer).second) {
      made_.push_back(array.buffer());
      total_bytes += buffer->bytes();
      if (total_bytes > kMostBytes) fail("a step's tensors add up to over ", kMostBytes, " bytes");
    }
  };
  std::ranges::for_each(program.inputs(), note);
  std::ranges::for_each(program.results(), note);
  for (const Launch& record : program.launches) {
    std::ranges::for_each(record.operands, note, &Operand::array);
  }
}

std::vector<const Buffer*> Plan::strays() const {
  std::vector<const Buffer*> held;
  for (const std::weak_ptr<Buffer>& made : made_) {
    if (const auto buffer = made.lock()) held.push_back(buffer.get());
  }
  return held;
}

void Plan::rewrite(Program& program, std::span<const std::string> names, bool late) {
  for (const std::string& name : names) {
    if (std::ranges::count(kRewrites, name, &Rewrite::name) == 0) {
      fail("no rewrite is named ", name);
    }
  }
  for (const Rewrite& rewrite : kRewrites) {
    if (rewrite.is_late != late || std::ranges::count(names, rewrite.name) == 0) continue;
    std::erase_if(facts_.rewrites, [&](const auto& entry) { return entry.first == rewrite.name; });
    facts_.rewrites.emplace_back(rewrite.name, rewrite.apply(program));
  }
}

/// `role` is for a buffer that has no slot yet.
Plan::View Plan::view_of(const Array& array, Role role, SlotNumbers& numbers) {
  const Buffer& buffer = *array.buffer();
  const auto [entry, is_new] = numbers.try_emplace(&buffer, slots_.size());
  if (is_new) {
    const Dims flat{static_cast<int64_t>(buffer.bytes()) / item_size(array.dtype())};
    slots_.push_back({.role = role,
                      .device = &buffer.device(),
                      .kind = buffer.kind(),
                      .bytes = buffer.bytes(),
                      .dtype = array.dtype(),
                      .shape = fills_buffer(array) ? array.shape() : flat,
                      .buffer = role == Role::fixed ? array.buffer() : nullptr,
                      .recorded = &buffer});
  }
  return {entry->second, array.dtype(), array.shape(), array.strides(), array.offset()};
}

void Plan::compile(const Program& program) {
  slots_.clear();
  inputs_.clear();
  results_.clear();
  instructions_.clear();
  facts_.kernels.clear();
  SlotNumbers numbers;
  for (const Array& input : program.inputs()) {
    inputs_.push_back(view_of(input, Role::input, numbers));
    // A host step holds this very buffer, so no other can stand in for it.
    if (input.buffer()->data() != nullptr && program.is_hosted(input.buffer().get())) {
      slots_[inputs_.back().slot].buffer = input.buffer();
    }
  }
  for (const Array& result : program.results()) {
    const bool existed = result.buffer()->data() != nullptr;
    results_.push_back(view_of(result, existed ? Role::fixed : Role::result, numbers));
  }
  for (const Launch& record : program.launches) {
    facts_.kernels.push_back(record.kernel->name);
    Instruction& instruction = instructions_.emplace_back(Instruction{record, &record.device()});
    for (std::size_t i = 0; i < record.operands.size(); ++i) {
      const Operand& operand = record.operands[i];
      if (!operand.array) continue;
      const Role role = program.is_temporary(buffer_of(operand)) ? Role::temporary : Role::fixed;
      const View view = view_of(operand.array, role, numbers);
      Slot& slot = slots_[view.slot];
      slot.written |= is_written(operand);
      if (slot.buffer) continue;
      instruction.views.emplace_back(i, view);
      if (!record.host_step) instruction.record.operands[i].array = {};
    }
  }
}

void Plan::find_lifetimes() {
  std::vector<std::optional<std::size_t>> last_use(slots_.size());
  for (std::size_t step = 0; step < instructions_.size(); ++step) {
    for (const auto& [operand, view] : instructions_[step].views) {
      if (slots_[view.slot].role != Role::temporary) continue;
      if (!last_use[view.slot]) instructions_[step].born.push_back(view.slot);
      last_use[view.slot] = step;
    }
  }
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (const auto step = last_use[slot]) instructions_[*step].dying.push_back(slot);
  }
}

bool Plan::belongs_in_arena(const Slot& slot) const {
  return slot.role == Role::temporary && slot.device == arena_device_ &&
         slot.kind == UsmKind::device && slot.bytes > 0;
}

/// The results, and the rare temporaries that the arena cannot hold, as if all were live at once.
std::size_t Plan::bytes_outside_arena() const {
  std::size_t bytes = 0;
  for (const Slot& slot : slots_) {
    const bool exists = slot.role == Role::input || (slot.buffer && slot.buffer->data() != nullptr);
    if (!exists && !belongs_in_arena(slot)) bytes += round_up(slot.bytes, kBlockAlignment);
  }
  return bytes;
}

void Plan::place_temporaries(bool use_arena) {
  arena_device_ = instructions_.empty() ? nullptr : instructions_.front().device;
  // A block for each slot, and then one for each instruction's scratch. Most are never used.
  Demand demand;
  for (const Slot& slot : slots_) demand.block_bytes.push_back(slot.bytes);
  for (const Instruction& instruction : instructions_) {
    std::vector<std::size_t>& blocks = demand.steps.emplace_back();
    for (const auto& [operand, view] : instruction.views) {
      if (belongs_in_arena(slots_[view.slot])) blocks.push_back(view.slot);
    }
    if (instruction.device == arena_device_) blocks.push_back(demand.block_bytes.size());
    demand.block_bytes.push_back(instruction.record.scratch.most());
  }
  const Placement placement = place(demand);
  facts_.lower_bound_bytes = check_placement(demand, placement);
  facts_.step_bytes = placement.bytes + bytes_outside_arena();
  facts_.arena_bytes = 0;

  // Debug mode's guards surround blocks of the pool, so they would miss an overrun in the arena.
  if (!use_arena || placement.bytes == 0 || arena_device_->pool().has_guards() ||
      placement.bytes > arena_device_->info().max_block_bytes) {
    return;
  }
  facts_.arena_bytes = placement.bytes;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    if (belongs_in_arena(slots_[i])) slots_[i].arena_offset = placement.offsets[i];
  }
  for (std::size_t i = 0; i < instructions_.size(); ++i) {
    if (instructions_[i].device != arena_device_) continue;
    instructions_[i].scratch_offset = placement.offsets[slots_.size() + i];
  }
}

}  // namespace pyneedle::plan
