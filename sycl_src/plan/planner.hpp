#pragma once

// The planner's front door:
//
//   Recording recording;
//   recording.record([&] { y = matmul(x, weight); });
//   Call call(recording);
//   planner.run(call);  // y has its values

#include <map>

#include "plan/arena.hpp"

namespace pyneedle::plan {

/// The plans of one step, and the arena that they share. For one thread at a time.
class Planner {
 public:
  Planner(PlanOptions options, std::size_t max_plans)
      : options_(std::move(options)), max_plans_(max_plans) {}
  Planner(const Planner&) = delete;
  Planner& operator=(const Planner&) = delete;

  /// Makes the plan if there is none. Past `max_plans`, the one that was used longest ago goes.
  std::shared_ptr<const Plan> plan_for(const Structure& structure);

  /// Queues the call's work, after which its results may be read.
  void run(Call& call) {
    replay(call, call.bindings);
    call.finish();
  }

  /// Queues the call's work on other buffers, which must suit its structure.
  void replay(const Call& call, Bindings bindings);

  /// The last used comes first.
  [[nodiscard]] const std::vector<std::shared_ptr<const Plan>>& plans() const { return plans_; }
  [[nodiscard]] int64_t plans_made() const { return plans_made_; }
  [[nodiscard]] std::optional<std::size_t> budget() const { return options_.budget; }

  /// The id of the arena on `device` in its pool's traces, or 0.
  [[nodiscard]] std::uint64_t arena_id(Device& device) { return arenas_[&device].id(); }

 private:
  PlanOptions options_;
  std::size_t max_plans_;
  int64_t plans_made_ = 0;
  std::vector<std::shared_ptr<const Plan>> plans_;
  std::map<Device*, Arena> arenas_;
};

}  // namespace pyneedle::plan
