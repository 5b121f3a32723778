#include "plan/planner.hpp"

namespace pyneedle::plan {

const Plan& Planner::plan_for(const Structure& structure) {
  const auto found = std::ranges::find(plans_, structure, &Plan::structure);
  if (found != plans_.end()) {
    std::rotate(plans_.begin(), found, found + 1);
    return *plans_.front();
  }
  plans_.insert(plans_.begin(), std::make_unique<const Plan>(structure, options_));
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
