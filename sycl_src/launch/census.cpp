#include "launch/census.hpp"

#include <array>
#include <atomic>

namespace pyneedle {
namespace {

using Count = std::atomic<std::int64_t>;

struct Counts {
  Count kernels, groups, group_size, local_bytes, argument_bytes;
};

Counts& counts_of(Schedule schedule) {
  static std::array<Counts, 2> counts;
  return counts.at(static_cast<std::size_t>(schedule));
}

void raise_to(Count& largest, std::int64_t value) {
  for (std::int64_t seen = largest; seen < value && !largest.compare_exchange_weak(seen, value);) {
  }
}

}  // namespace

void count_kernel(Schedule schedule, const Geometry& geometry) {
  Counts& counts = counts_of(schedule);
  ++counts.kernels;
  raise_to(counts.groups, geometry.groups);
  raise_to(counts.group_size, geometry.group_size);
  raise_to(counts.local_bytes, geometry.local_bytes);
  raise_to(counts.argument_bytes, geometry.argument_bytes);
}

Census census(Schedule schedule) {
  const Counts& counts = counts_of(schedule);
  return {counts.kernels,
          {counts.groups, counts.group_size, counts.local_bytes, counts.argument_bytes}};
}

}  // namespace pyneedle
