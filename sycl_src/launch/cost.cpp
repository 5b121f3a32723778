#include "launch/cost.hpp"

namespace pyneedle {

int64_t bytes_moved(const Launch& record) {
  int64_t total = 0;
  for (const auto& [array, access] : record.operands) {
    if (!array || array.size() == 0) continue;
    int64_t bytes = item_size(array.dtype()) * (access == Access::update ? 2 : 1);
    for (int axis = 0; axis < array.rank(); ++axis) {
      if (array.stride(axis) != 0) bytes *= array.extent(axis);  // a broadcast is read once
    }
    total += bytes;
  }
  return total;
}

double multiply_adds(const Launch& record) {
  return record.kernel->multiply_adds == nullptr ? 0 : record.kernel->multiply_adds(record);
}

double cost_of(const Launch& record) {
  // CPUs and GPUs alike do between four and ten for each byte that they move.
  constexpr double kMultiplyAddsPerByte = 5;
  return kLaunchCost + static_cast<double>(bytes_moved(record)) +
         (multiply_adds(record) / kMultiplyAddsPerByte);
}

}  // namespace pyneedle
