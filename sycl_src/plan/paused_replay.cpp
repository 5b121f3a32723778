#include "plan/paused_replay.hpp"

namespace pyneedle::plan {

PausedReplay::PausedReplay(const StaticCall& call, Planner& planner, std::shared_ptr<Arena> arena)
    : call_(call),
      plan_(planner.plan_for(call.call().structure)),
      budget_(planner.budget()),
      arena_(std::move(arena)) {}

std::optional<std::vector<Array>> PausedReplay::start(std::span<const Array> arguments,
                                                      std::size_t count) {
  is_paused_ = false;
  bindings_ = call_.unbound();
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    call_.bind(bindings_, position, arguments[position]);
  }
  if (writes_shared_memory(call().structure.slots, bindings_)) return std::nullopt;
  if (arena_) {
    arena_->take_turn(*plan_, budget_);
    arena_->add_results(*plan_);
    turn_ = arena_->turn();
  }
  plan_->replay(call(), bindings_, memory(), Part::first);
  std::vector<Array> outputs = call_.outputs(bindings_, 0, count);
  outputs_so_far_ = count;
  let_go_at_pause();
  is_paused_ = plan_->has_pause();
  return outputs;
}

void PausedReplay::let_go_at_pause() {
  const auto blank = [&](std::size_t slot) { bindings_[slot] = call().bindings[slot]; };
  for (std::size_t position = 0; position < call_.argument_count(); ++position) {
    std::ranges::for_each(call_.slots_of_argument(position), blank);
  }
  for (std::size_t position = 0; position < outputs_so_far_; ++position) {
    const std::size_t slot = call_.slot_of_output(position);
    if (!plan_->uses_after_pause(slot)) blank(slot);
  }
}

std::vector<std::size_t> PausedReplay::needed_arguments() const {
  std::vector<std::size_t> positions;
  for (std::size_t position = 0; position < call_.argument_count(); ++position) {
    const auto is_needed = [&](std::size_t slot) { return plan_->uses_after_pause(slot); };
    if (std::ranges::any_of(call_.slots_of_argument(position), is_needed)) {
      positions.push_back(position);
    }
  }
  return positions;
}

std::vector<std::size_t> PausedReplay::needed_outputs() const {
  std::vector<std::size_t> positions;
  for (std::size_t position = 0; position < outputs_so_far_; ++position) {
    if (plan_->uses_after_pause(call_.slot_of_output(position))) positions.push_back(position);
  }
  return positions;
}

std::vector<Array> PausedReplay::resume(std::span<const Array> arguments) {
  if (!can_resume()) fail("this replay is not paused, or has lost its arena");
  const std::vector<std::size_t> positions = needed_arguments();
  if (arguments.size() != positions.size()) {
    fail("the second part takes ", positions.size(), " arguments, not ", arguments.size());
  }
  is_paused_ = false;
  Bindings bindings = std::move(bindings_);
  for (std::size_t i = 0; i < positions.size(); ++i)
    call_.bind(bindings, positions[i], arguments[i]);
  const PlanMemory blocks = memory();
  if (arena_) arena_->let_go_of_results();
  plan_->replay(call(), bindings, blocks, Part::second);
  return call_.outputs(bindings, outputs_so_far_, call_.output_count());
}

}  // namespace pyneedle::plan
