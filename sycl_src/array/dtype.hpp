#pragma once

#include <array>
#include <cstdint>
#include <ostream>

namespace pyneedle {

/// In order of promotion.
enum class DType : std::uint8_t { boolean, uint8, int32, int64, float32, float64 };

inline constexpr std::array kDTypeNames{"bool", "uint8", "int32", "int64", "float32", "float64"};

constexpr bool is_floating(DType dtype) { return dtype >= DType::float32; }

constexpr std::int64_t item_size(DType dtype) {
  if (dtype <= DType::uint8) return 1;
  return dtype == DType::int32 || dtype == DType::float32 ? 4 : 8;
}

inline const char* name_of(DType dtype) { return kDTypeNames.at(static_cast<std::size_t>(dtype)); }

inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

}  // namespace pyneedle
