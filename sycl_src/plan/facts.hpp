#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace pyneedle::plan {

/// Each rewrite that ran, and the number of its changes.
using RewriteCounts = std::vector<std::pair<std::string_view, int64_t>>;

struct PlanFacts {
  int64_t recorded_launches = 0;
  /// The kernel of each launch that a replay submits.
  std::vector<std::string_view> kernels;
  RewriteCounts rewrites;
  std::size_t arena_bytes = 0;
  /// The most bytes of temporaries and scratch that are live at once.
  std::size_t lower_bound_bytes = 0;
  /// All that a replay needs beside its inputs: the arena, and its results.
  std::size_t step_bytes = 0;
  /// The kernels that run again to save memory.
  std::vector<std::string_view> recomputed;
  /// For each run of launches that goes a slice of rows at a time, its slices.
  std::vector<int64_t> splits;
  /// The estimated share of time that the two add.
  double extra_work = 0;
};

}  // namespace pyneedle::plan
