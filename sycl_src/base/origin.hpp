#pragma once

#include <cstdint>

namespace pyneedle {

/// Where in the user's program something happened, as numbers that the host language gives
/// meaning to. Zero is "not known".
struct Origin {
  std::uint32_t stack = 0;
  std::uint32_t module = 0;
  std::uint32_t op = 0;
  std::uint32_t role = 0;
};

}  // namespace pyneedle
