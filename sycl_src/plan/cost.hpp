#pragma once

#include "launch/launch.hpp"

namespace pyneedle::plan {

/// Costs are estimated times, in units of one byte read or written.
inline constexpr double kLaunchCost = 256 << 10;

double cost_of(const Launch& record);

}  // namespace pyneedle::plan
