#include "launch/submission.hpp"

#include <utility>

namespace pyneedle {

sycl::nd_range<1> Submission::grid(Schedule schedule, Geometry geometry) const {
  const DeviceInfo& device = info();
  if (schedule == Schedule::cpu && device.kind != "cpu") {
    fail<DeviceError>(record_.kernel->name, " has no schedule for ", device.id());
  }
  if (geometry.group_size > device.max_group_size ||
      std::cmp_greater(geometry.local_bytes, device.local_memory_bytes)) {
    fail<DeviceError>(record_.kernel->name, " needs groups of ", geometry.group_size,
                      " work-items with ", geometry.local_bytes, " bytes of local memory, but ",
                      device.id(), " offers ", device.max_group_size, " and ",
                      device.local_memory_bytes);
  }
  if (schedule == Schedule::gpu && geometry.argument_bytes > device.max_argument_bytes) {
    fail<DeviceError>(record_.kernel->name, " needs ", geometry.argument_bytes,
                      " bytes of arguments, but ", device.id(), " takes ",
                      device.max_argument_bytes);
  }
  geometry.groups = smaller(geometry.groups, max_work_groups());
  count_kernel(schedule, geometry);
  return {static_cast<std::size_t>(geometry.groups * geometry.group_size),
          static_cast<std::size_t>(geometry.group_size)};
}

}  // namespace pyneedle
