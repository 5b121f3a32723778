#pragma once

#include <cstdint>

#include "runtime/device_info.hpp"

namespace pyneedle {

/// The size of one kernel's launch.
struct Geometry {
  std::int64_t groups = 0;
  std::int64_t group_size = 0;
  std::int64_t local_bytes = 0;
  std::int64_t argument_bytes = 0;
};

/// The kernels that this process has queued under one schedule.
struct Census {
  std::int64_t kernels = 0;
  /// Each field's maximum.
  Geometry largest;
};

void count_kernel(Schedule schedule, const Geometry& geometry);
Census census(Schedule schedule);

}  // namespace pyneedle
