#pragma once

#include "plan/plan.hpp"

namespace pyneedle::plan {

/// The block in which the temporaries of several plans take turns.
class Arena {
 public:
  /// Gives `plan` its turn, and ends the one before. The block grows if it must, and shrinks if it
  /// would leave the plan's results no room in `budget`.
  std::byte* take_turn(const Plan& plan, std::optional<std::size_t> budget) {
    const PlanFacts& facts = plan.facts();
    ++turn_;
    const std::size_t beside_arena = facts.step_bytes - facts.arena_bytes;
    if (bytes() < facts.arena_bytes || bytes() + beside_arena > budget.value_or(SIZE_MAX)) {
      block_ = {};  // first, so that the two are never live together
      block_ = plan.device()->pool().allocate(facts.arena_bytes, UsmKind::device,
                                              {.is_scratch = true, .kernel = "captured step"});
    }
    return block_.data();
  }

  [[nodiscard]] std::uint64_t turn() const { return turn_; }
  [[nodiscard]] std::size_t bytes() const { return block_.bytes(); }
  /// In its pool's traces, or 0.
  [[nodiscard]] std::uint64_t id() const { return block_.id(); }

 private:
  Allocation block_;
  std::uint64_t turn_ = 0;
};

}  // namespace pyneedle::plan
