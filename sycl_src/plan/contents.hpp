#pragma once

// What a plan holds, for memory traces and errors. Blocks are listed as a trace would list them.

#include "plan/plan.hpp"

namespace pyneedle::plan {

/// What the arena holds when it is fullest. Addresses are offsets.
std::vector<Lifetime> at_peak(const Plan& plan, const Call& call);

std::vector<Lifetime> results_of(const Plan& plan, const Call& call);

/// All that a budget bounds, through one replay.
struct Course {
  /// Temporaries, scratch and results. A block is live from launch `born` until before launch
  /// `died`. A result has its memory from the start, unless temporaries share it.
  std::vector<Lifetime> blocks;

  struct Note {
    /// The same for the blocks that hold one recorded value, or slices of it. -1 for scratch.
    int64_t value;
    /// Of all that value.
    std::size_t whole_bytes;
    bool is_result;
    bool is_recomputed;
    bool is_slice;
  };
  /// One for each block.
  std::vector<Note> notes;
  /// For each launch, its estimated time in no particular unit.
  std::vector<double> costs;
};

Course course_of(const Plan& plan, const Call& call);

}  // namespace pyneedle::plan
