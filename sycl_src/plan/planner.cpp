#include "plan/planner.hpp"

namespace pyneedle::plan {

const Plan& Planner::plan_for(const Structure& structure) {
  auto nearest = plans_.end();
  for (auto plan = plans_.begin(); plan != plans_.end(); ++plan) {
    const Match found = match((*plan)->structure(), structure);
    if (found == Match::but_for_offsets) nearest = plan;
    if (found != Match::whole) continue;
    std::rotate(plans_.begin(), plan, plan + 1);
    return *plans_.front();
  }
  // A fixed offset lets more be fused, so one slides only once it has been seen to change.
  auto plan = std::make_unique<const Plan>(
      nearest == plans_.end() ? structure
                              : with_sliding_offsets((*nearest)->structure(), structure),
      options_);
  if (nearest != plans_.end()) plans_.erase(nearest);
  plans_.insert(plans_.begin(), std::move(plan));
  ++plans_made_;
  if (plans_.size() > max_plans_) plans_.pop_back();
  std::erase_if(arenas_, [&](const auto& arena) {
    return std::ranges::none_of(plans_, [&](const auto& plan) {
      return plan->device() == arena.first && plan->facts().arena_bytes >= arena.second.bytes();
    });
  });
  return *plans_.front();
}

void Planner::replay(const Call& call, const Bindings& bindings) {
  if (Recording::current() != nullptr) fail<RecordingError>("a recording cannot hold a replay");
  const Plan& plan = plan_for(call.structure);
  const PlanFacts& facts = plan.facts();
  Allocation& arena = arenas_[plan.device()];
  // Another plan may have made the arena larger than leaves room for this one's results.
  const std::size_t beside_arena = facts.step_bytes - facts.arena_bytes;
  if (arena.bytes() < facts.arena_bytes ||
      arena.bytes() + beside_arena > options_.budget.value_or(SIZE_MAX)) {
    arena = {};  // first, so that the two are never live together
    arena = plan.device()->pool().allocate(facts.arena_bytes, UsmKind::device,
                                           {.is_scratch = true, .kernel = "captured step"});
  }
  plan.replay(call, bindings, arena.data());
}

}  // namespace pyneedle::plan
