#pragma once

// The ways to trade time for memory. Each lowers the peak step, and lifts no step up to the peak.

#include <cmath>
#include <functional>

#include "plan/remake.hpp"

namespace pyneedle::plan {

/// One change to a program. The default is none.
struct Saving {
  /// Bytes freed, weighted by `Timeline::worth`, for each unit of cost.
  double merit = 0;
  double cost = 0;
  std::function<void(Program&)> apply;
  /// Of a loop: the products whose results it sums over the slices. -1 for any other change.
  int64_t summed_products = -1;
};

struct SplitLimits {
  /// Every gradient that a loop sums is live all through it. -1 rules out any loop.
  int64_t summed_products = INT64_MAX;
  double cost = INFINITY;
  /// If another change leads up to the split: its cost, and the peak before it.
  double cost_so_far = 0;
  int64_t peak_bytes = INT64_MAX;
};

/// Drops temporaries before the peak, and makes them again where they are next needed.
class Recomputer {
 public:
  /// The best such change, if its merit is above `to_beat`; in a long program, several at once,
  /// but no more than bring the peak down to `low_enough`. With `may_move_peak`, the launches that
  /// it adds may need any amount of memory.
  Saving propose(const Program& program, const Timeline& timeline, double to_beat,
                 const SplitLimits& limits, bool may_move_peak, int64_t low_enough = 0);

  /// For a large temporary that is in use at the peak, as logits are in backward: makes it again
  /// there, so that a loop can hold both. Neither change alone would lower the peak.
  Saving propose_with_split(const Program& program, const Timeline& timeline, double to_beat,
                            const SplitLimits& limits);

  /// Gives the later readers of what the peak's loop reads whole a copy of their own. That frees
  /// nothing, but the loop may then make its own slices.
  Saving propose_parting(const Program& program, const Timeline& timeline);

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

/// Makes a loop over slices of rows around the peak, or makes the one there longer or finer.
Saving propose_split(const Program& program, const Timeline& timeline, const SplitLimits& limits);

/// What a Saver may do.
struct Means {
  /// As in SplitLimits.
  int64_t summed_products = INT64_MAX;
  /// Recomputation and early updates.
  bool reorders = true;
  bool takes_scratch = true;
  /// Of all changes together.
  double cost = INFINITY;
  /// For the timelines that it is shown.
  double nearness = Timeline::kUsualNearness;
  /// Changes that are made together stop at this peak.
  int64_t low_enough = 0;
};

/// Lowers a program's peak, one change at a time. The changes do not depend on the budget, which
/// only says when to stop.
class Saver {
 public:
  /// Makes the change of the highest merit, or returns false if there is none.
  /// Only a loop or a change of scratch changes any result, and then only its rounding.
  bool lower_peak(Program& program, const Timeline& timeline, const Means& means);

  /// For when that fails: makes a change that only moves the peak to a later step, where it may be
  /// lowered. Returns false if there is none, or if several such changes have led nowhere.
  bool move_peak(Program& program, const Timeline& timeline);

  [[nodiscard]] const Recomputer& recomputer() const { return recomputer_; }
  /// The most of any loop that it has made, or -1.
  [[nodiscard]] int64_t summed_products() const { return summed_products_; }

 private:
  bool make(const Saving& saving, Program& program);

  Recomputer recomputer_;
  double cost_ = 0;
  int64_t summed_products_ = -1;
  int64_t lowest_peak_ = INT64_MAX;
  int moves_in_vain_ = 0;
};

}  // namespace pyneedle::plan
