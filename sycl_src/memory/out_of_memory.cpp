#include "memory/out_of_memory.hpp"

#include <array>
#include <iomanip>

#include "base/errors.hpp"

namespace pyneedle {
namespace {

std::string diagnosis(const OutOfMemory::Facts& facts) {
  switch (facts.cause) {
    case OomCause::block_limit:
      return concat("the device allows at most ", format_bytes(facts.max_block_bytes),
                    " in one block. Split the tensor.");
    case OomCause::memory_limit:
      return "it would pass the memory limit. Drop tensors, use a smaller batch, or raise the "
             "limit.";
    case OomCause::fragmentation:
      return "enough bytes are free under the limit, but live tensors split them into smaller "
             "blocks. Allocate long-lived tensors first, or raise the limit.";
    case OomCause::driver_refusal:
      return "the driver refused it, although it fits the memory limit. Other programs may be "
             "using the device's memory.";
  }
  return {};
}

std::string describe(const OutOfMemory::Facts& facts) {
  const MemoryStats& stats = facts.stats;
  return concat("cannot allocate ", format_bytes(facts.requested_bytes), ": ", diagnosis(facts),
                " Live ", format_bytes(stats.live_bytes), ", cached ",
                format_bytes(stats.cached_bytes()), ", limit ", format_bytes(stats.limit_bytes),
                ", largest free block ", format_bytes(stats.largest_free_block), ".");
}

}  // namespace

OutOfMemory::OutOfMemory(const Facts& facts) : std::runtime_error(describe(facts)), facts_(facts) {}

const char* name_of(OomCause cause) {
  constexpr std::array kNames{"block_limit", "memory_limit", "fragmentation", "driver_refusal"};
  return kNames.at(static_cast<std::size_t>(cause));
}

std::string format_bytes(std::size_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return concat(std::fixed, std::setprecision(unit == 0 ? 0 : 2), value, " ", kUnits.at(unit));
}

}  // namespace pyneedle
