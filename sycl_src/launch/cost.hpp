#pragma once

// The work of a launch, for the planner and the profiler alike.

#include "launch/launch.hpp"

namespace pyneedle {

/// The least that the launch reads and writes.
int64_t bytes_moved(const Launch& record);
double multiply_adds(const Launch& record);

/// For a kernel's description: `count` multiply-adds for each element of one operand.
inline double for_each_element(const Launch& record, int operand, int64_t count) {
  return static_cast<double>(record.array(operand).size()) * static_cast<double>(count);
}

/// Costs are estimated times, in units of one byte read or written.
inline constexpr double kLaunchCost = 256 << 10;

double cost_of(const Launch& record);

}  // namespace pyneedle
