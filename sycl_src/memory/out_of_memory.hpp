#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "memory/stats.hpp"
#include "memory/trace.hpp"

namespace pyneedle {

enum class OomCause : std::uint8_t { block_limit, memory_limit, fragmentation, driver_refusal };

/// A failed allocation. It holds numbers only, so catching it keeps no memory alive.
class OutOfMemory : public std::runtime_error {
 public:
  struct Facts {
    OomCause cause;
    std::size_t requested_bytes;
    std::size_t max_block_bytes;
    MemoryStats stats;
    Label label;                        ///< of what was asked for
    std::vector<Lifetime> live_blocks;  ///< with origins, if the pool was being traced
  };

  explicit OutOfMemory(const Facts& facts);
  [[nodiscard]] const Facts& facts() const { return facts_; }

 private:
  Facts facts_;
};

const char* name_of(OomCause cause);

/// "512 B", "1.50 MiB".
std::string format_bytes(std::size_t bytes);

}  // namespace pyneedle
