#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <string_view>

namespace pyneedle {

/// What a block holds. Every live block has one, traced or not. Its strings are static.
struct Label {
  static constexpr std::size_t kMaxRank = 8;

  std::array<std::int64_t, kMaxRank> extents{};
  std::uint8_t rank = 0;
  bool is_scratch = false;
  std::string_view dtype;   ///< empty for plain bytes
  std::string_view kernel;  ///< the first that wrote to the block

  [[nodiscard]] std::span<const std::int64_t> shape() const { return {extents.data(), rank}; }
  auto operator<=>(const Label&) const = default;
};

}  // namespace pyneedle
