#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

namespace pyneedle::plan {

/// Named beside the rewrites, since it too changes results by their rounding.
inline constexpr std::string_view kRowsRewrite = "rows";

struct PlanOptions {
  /// Names from kRewrites, and kRowsRewrite.
  std::vector<std::string> rewrites;
  /// Whether temporaries lie in the arena. Otherwise each comes from the pool, as in eager mode.
  bool use_arena = true;
  /// The most that `PlanFacts::step_bytes` may be.
  std::optional<std::size_t> budget;
  /// Without a budget, the estimated share of time that a large step may spend on a lower peak.
  double spare_work = 0;
  /// Whether, to meet a budget, the results after a pause may lie in one block that holds
  /// temporaries until they are written. Only a PausedReplay shares it so.
  bool may_share_results = false;

  [[nodiscard]] bool has_rewrite(std::string_view name) const {
    return std::ranges::count(rewrites, name) > 0;
  }
  [[nodiscard]] bool splits_rows() const { return has_rewrite(kRowsRewrite); }
};

}  // namespace pyneedle::plan
