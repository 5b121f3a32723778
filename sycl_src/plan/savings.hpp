#pragma once

// The ways to trade time for memory. Each lowers the peak step, and lifts no step up to the peak.

#include <functional>

#include "plan/timeline.hpp"

namespace pyneedle::plan {

/// One change to a program. The default is none.
struct Saving {
  /// Bytes freed, weighted by `Timeline::worth`, for each unit of cost.
  double merit = 0;
  std::function<void(Program&)> apply;
};

/// Drops temporaries before the peak, and makes them again where they are next needed.
class Recomputer {
 public:
  /// The best such change, if its merit is above `to_beat`; in a long program, several at once.
  /// With `may_move_peak`, the launches that it adds may need any amount of memory.
  Saving propose(const Program& program, const Timeline& timeline, double to_beat,
                 bool may_move_peak);

  /// For a buffer, all that hold its values. It keeps them, so that no address is used twice.
  using Family = std::vector<std::shared_ptr<Buffer>>;
  using Families = std::unordered_map<const Buffer*, std::shared_ptr<Family>>;

  /// The recorded buffer whose values `buffer` holds.
  [[nodiscard]] const Buffer* original_of(const Buffer* buffer) const {
    const auto family = families_.find(buffer);
    return family == families_.end() ? buffer : family->second->front().get();
  }

 private:
  Families families_;
};

/// Updates the parameters whose gradients are final before the peak, which frees the gradients.
Saving propose_early_update(const Program& program, const Timeline& timeline);

/// Leaves the peak step only the scratch that it cannot do without.
Saving propose_less_scratch(const Program& program, const Timeline& timeline);

/// Lowers a program's peak, one change at a time. The changes do not depend on the budget, which
/// only says when to stop.
class Saver {
 public:
  /// Makes the change of the highest merit, or returns false if there is none.
  /// Only a change of scratch changes any result.
  bool lower_peak(Program& program, const Timeline& timeline, bool may_take_scratch = true);

  /// For when that fails: makes a change that only moves the peak to a later step, where it may be
  /// lowered. Returns false if there is none, or if several such changes have led nowhere.
  bool move_peak(Program& program, const Timeline& timeline);

  [[nodiscard]] const Recomputer& recomputer() const { return recomputer_; }

 private:
  Recomputer recomputer_;
  int64_t lowest_peak_ = INT64_MAX;
  int moves_in_vain_ = 0;
};

}  // namespace pyneedle::plan
