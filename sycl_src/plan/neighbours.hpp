#pragma once

#include "plan/bound_expression.hpp"

namespace pyneedle::plan {

/// One launch that does the work of `earlier` and then of `later`, if there is one.
using JoinNeighbours = std::function<std::optional<Launch>(
    const Launch& earlier, const Launch& later, const IsNeeded& is_needed)>;

/// Offers `join` each elementwise launch with the recent launches that share a buffer with it,
/// which other launches may use too. The joined launch takes the place of either, if the launches
/// between them allow it and the program's peak does not rise. Returns the number of joins.
int64_t join_neighbours(Program& program, const JoinNeighbours& join);

}  // namespace pyneedle::plan
