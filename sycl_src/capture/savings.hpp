#pragma once

// The ways to trade time for memory. Each lowers the peak step, and lifts no step up to the peak.

#include <functional>

#include "capture/timeline.hpp"

namespace pyneedle::capture {

/// One change to a program. The default is none.
struct Saving {
  /// Bytes freed, weighted by `Timeline::worth`, for each unit of cost.
  double merit = 0;
  std::function<void(Program&)> apply;
};

/// Drops temporaries before the peak, and makes them again where they are next needed.
class Recomputer {
 public:
  /// The best such change, if its merit is above `to_beat`.
  Saving propose(const Program& program, const Timeline& timeline, double to_beat);

  /// For a buffer, all that hold its values. It keeps them, so that no address is used twice.
  using Family = std::vector<std::shared_ptr<Buffer>>;
  using Families = std::unordered_map<const Buffer*, std::shared_ptr<Family>>;

 private:
  Families families_;
};

bool is_optimizer_step(const Launch& record);

/// Updates the parameters whose gradients are final before the peak, which frees the gradients.
Saving propose_early_update(const Program& program, const Timeline& timeline);

/// Leaves the peak step only the scratch that it cannot do without.
Saving propose_less_scratch(const Program& program, const Timeline& timeline);

/// Makes the change of the highest merit, or returns false if there is none.
/// The order of the changes does not depend on the budget, which only says when to stop.
bool lower_peak(Program& program, const Timeline& timeline, Recomputer& recomputer);

}  // namespace pyneedle::capture
