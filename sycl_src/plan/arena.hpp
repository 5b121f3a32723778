#pragma once

#include "plan/plan.hpp"

namespace pyneedle::plan {

/// The block in which the temporaries of several plans take turns.
class Arena {
 public:
  /// Gives `plan` its turn, and ends the one before. The block grows if it must, and shrinks if it
  /// would leave the plan's results no room in `budget`.
  const PlanMemory& take_turn(const Plan& plan, std::optional<std::size_t> budget) {
    const PlanFacts& facts = plan.facts();
    ++turn_;
    memory_ = {};
    const std::size_t beside_arena = facts.step_bytes - facts.arena_bytes;
    if (bytes() < facts.arena_bytes || bytes() + beside_arena > budget.value_or(SIZE_MAX)) {
      block_ = {};  // first, so that the two are never live together
      block_ = plan.device()->pool().allocate(facts.arena_bytes, UsmKind::device,
                                              {.is_scratch = true, .kernel = "captured step"});
    }
    memory_.arena = block_.data();
    return memory_;
  }

  /// Gives the turn a block for the results that its plan shares with temporaries.
  void add_results(const Plan& plan) {
    const std::size_t bytes = plan.layout().shared_bytes;
    if (bytes == 0) return;
    memory_.results = std::make_shared<Allocation>(
        plan.device()->pool().allocate(bytes, UsmKind::device, {.kernel = "gradients"}));
  }

  /// Once the results have been made, only they hold their block.
  void let_go_of_results() { memory_.results = nullptr; }

  [[nodiscard]] const PlanMemory& memory() const { return memory_; }
  [[nodiscard]] std::uint64_t turn() const { return turn_; }
  [[nodiscard]] std::size_t bytes() const { return block_.bytes(); }
  /// In its pool's traces, or 0.
  [[nodiscard]] std::uint64_t id() const { return block_.id(); }

 private:
  Allocation block_;
  PlanMemory memory_;
  std::uint64_t turn_ = 0;
};

}  // namespace pyneedle::plan
