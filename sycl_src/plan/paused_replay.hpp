#pragma once

#include "plan/static_call.hpp"

namespace pyneedle::plan {

/// A replay of a static call that stops at the call's pause, if it has one, and can go on later.
///
/// Meanwhile it holds no argument, and only those results that the second part reads.
class PausedReplay {
 public:
  /// `call` must outlive this. Without an arena, the temporaries come from the pool.
  PausedReplay(const StaticCall& call, Planner& planner, std::shared_ptr<Arena> arena);

  /// Queues the first part on the call's leading arguments, and returns its `count` leading
  /// outputs. If a write to one argument could reach another, it does nothing and returns nothing.
  std::optional<std::vector<Array>> start(std::span<const Array> arguments, std::size_t count);

  /// False before `start`, after `resume`, and once another replay has had a turn in the arena.
  [[nodiscard]] bool can_resume() const {
    return is_paused_ && (!arena_ || arena_->turn() == turn_);
  }

  /// The positions of the arguments, and of the outputs so far, that the second part reads.
  [[nodiscard]] std::vector<std::size_t> needed_arguments() const;
  [[nodiscard]] std::vector<std::size_t> needed_outputs() const;

  /// Queues the second part, with an array for each of `needed_arguments`. Returns the other
  /// outputs.
  std::vector<Array> resume(std::span<const Array> arguments);

  [[nodiscard]] const Plan& plan() const { return *plan_; }
  [[nodiscard]] const Call& call() const { return call_.call(); }

 private:
  void let_go_at_pause();
  [[nodiscard]] PlanMemory memory() const { return arena_ ? arena_->memory() : PlanMemory(); }

  const StaticCall& call_;
  std::shared_ptr<const Plan> plan_;
  std::optional<std::size_t> budget_;
  std::shared_ptr<Arena> arena_;
  std::uint64_t turn_ = 0;
  Bindings bindings_;
  std::size_t outputs_so_far_ = 0;
  bool is_paused_ = false;
};

}  // namespace pyneedle::plan
