#pragma once

#include <cstdint>

namespace pyneedle {

/// From here on, several integers round to one float32.
inline constexpr float kFloat32Integers = 0x1p24F;

/// Where a kernel leaves word of a bad index. The next synchronisation raises it.
struct IndexFault {
  enum class Kind : std::uint8_t { none, label, index };

  Kind kind;
  bool is_whole;
  float inexact_value;  ///< when the index is no whole number
  std::int64_t value;
  std::int64_t position;
  std::int64_t bound;
};

}  // namespace pyneedle
