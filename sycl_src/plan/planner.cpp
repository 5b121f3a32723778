#include "plan/planner.hpp"

namespace pyneedle::plan {
namespace {

// A plan takes a few kilobytes of the host's memory for each launch, so few long ones are kept.
constexpr std::size_t kLeastPlans = 8;
constexpr std::size_t kMostLaunches = 32768;

std::size_t launches_of(const std::vector<std::shared_ptr<const Plan>>& plans) {
  std::size_t launches = 0;
  for (const auto& plan : plans) launches += plan->facts().kernels.size();
  return launches;
}

}  // namespace

std::shared_ptr<const Plan> Planner::plan_for(const Structure& structure) {
  auto nearest = plans_.end();
  for (auto plan = plans_.begin(); plan != plans_.end(); ++plan) {
    const Match found = match((*plan)->structure(), structure);
    if (found == Match::but_for_offsets) nearest = plan;
    if (found != Match::whole) continue;
    std::rotate(plans_.begin(), plan, plan + 1);
    return plans_.front();
  }
  // A fixed offset lets more be fused, so one slides only once it has been seen to change.
  auto plan = std::make_shared<const Plan>(
      nearest == plans_.end() ? structure
                              : with_sliding_offsets((*nearest)->structure(), structure),
      options_);
  if (nearest != plans_.end()) plans_.erase(nearest);
  plans_.insert(plans_.begin(), std::move(plan));
  ++plans_made_;
  if (plans_.size() > max_plans_) plans_.pop_back();
  while (plans_.size() > kLeastPlans && launches_of(plans_) > kMostLaunches) plans_.pop_back();
  // One large batch must not keep its arena for as long as its plan is kept.
  const auto recent = std::span(plans_).first(std::min(plans_.size(), kLeastPlans));
  std::erase_if(arenas_, [&](const auto& arena) {
    return std::ranges::none_of(recent, [&](const auto& plan) {
      return plan->device() == arena.first && plan->facts().arena_bytes >= arena.second.bytes();
    });
  });
  return plans_.front();
}

void Planner::replay(const Call& call, Bindings bindings) {
  const std::shared_ptr<const Plan> plan = plan_for(call.structure);
  const PlanMemory memory = arenas_[plan->device()].take_turn(*plan, options_.budget);
  plan->replay(call, bindings, memory, Part::first);
  if (plan->has_pause()) plan->replay(call, bindings, memory, Part::second);
}

}  // namespace pyneedle::plan
