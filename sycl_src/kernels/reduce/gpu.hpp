#pragma once

// The GPU schedule of reductions, and how it shares an array out among teams.
// Results are flat, in the row-major order of the kept axes.

#include "kernels/common/team_fold.hpp"
#include "kernels/reduce/record.hpp"
#include "kernels/reduce/reduce.hpp"

namespace pyneedle {

// A member loads kBatch values at a time, and folds at most kPartBatches of those. Longer
// reductions leave one result for each part, and those are reduced in turn.
inline constexpr int kBatch = 8;
inline constexpr int64_t kPartBatches = 32;
/// Up to here, a second pass costs more than it saves.
inline constexpr int64_t kShortBatches = 8;

/// A team is `across` outputs by `along` members for each. Neighbouring members follow
/// whichever kind of axis is innermost.
struct TeamPlan : PartedAxes {
  int along;
  int across;
  int64_t blocks;
  int64_t part_length;
  int64_t parts;

  TeamPlan(const Array& array, const Dims& axes) : PartedAxes(array, axes) {
    along = members_for(ceil_div(length, kBatch), most_along());
    across = kTeamSize / along;
    blocks = ceil_div(outputs, across);
    part_length = part_batches() * along * kBatch;
    parts = larger(ceil_div(length, part_length), 1);
  }

  [[nodiscard]] int most_along() const {
    if (!outputs_are_inner) {
      return outputs < 8 * kBusyTeams ? kTeamSize : members_for(larger(length / (4 * kBatch), 32));
    }
    // A row of 8 outputs is a sector, and one of 32 a cache line.
    const bool is_small = length <= 32 * kBatch * kShortBatches && outputs < 32 * kBusyTeams;
    return kTeamSize / members_for(outputs, is_small ? 8 : 32);
  }

  [[nodiscard]] int64_t part_batches() const {
    const int64_t batches = ceil_div(length, along * kBatch);
    if (batches <= kShortBatches || blocks >= kBusyTeams) return kPartBatches;
    return std::clamp<int64_t>(ceil_div(batches * blocks, 4 * kBusyTeams), 2, kPartBatches);
  }

  /// Whether each output's values are whole, aligned chunks of `chunk` elements.
  [[nodiscard]] bool has_chunks(int64_t chunk) const {
    const auto is_whole = [&](int64_t stride) { return stride % chunk == 0; };
    return reduced.is_flat() && is_whole(length) &&
           (outputs == 1 || std::all_of(kept.strides, kept.strides + kept.rank, is_whole));
  }
};

/// A floating result is divided by `divisor`.
Array reduce_on_teams(Reduction op, const Array& array, const Dims& axes, DType dtype,
                      int64_t divisor);

Array arg_extreme_on_teams(const Array& array, const Dims& axes, bool largest);

}  // namespace pyneedle
