#include "memory/guards.hpp"

#include <algorithm>
#include <array>
#include <vector>

namespace pyneedle {
namespace {

// Not the poison, so that a stray -1 or a stray copy of fresh memory is noticed too.
constexpr std::byte kGuard{0xFE};

std::array<std::span<std::byte>, 2> guards_of(std::span<std::byte> block,
                                              std::span<std::byte> data) {
  const auto before = static_cast<std::size_t>(data.data() - block.data());
  return {block.first(before), block.subspan(before + data.size())};
}

}  // namespace

void arm_guards(ByteAccess& access, std::span<std::byte> block, std::span<std::byte> data) {
  access.fill(data, kPoison);
  for (const auto guard : guards_of(block, data)) access.fill(guard, kGuard);
}

std::optional<std::ptrdiff_t> find_broken_guard(ByteAccess& access, std::span<std::byte> block,
                                                std::span<std::byte> data) {
  std::optional<std::ptrdiff_t> first;
  for (const auto guard : guards_of(block, data)) {
    std::vector<std::byte> found(guard.size());
    access.read(guard.data(), found);
    const auto broken = std::ranges::find_if(found, [](std::byte b) { return b != kGuard; });
    if (broken == found.end()) continue;
    if (!first) first = (guard.data() - data.data()) + (broken - found.begin());
    access.fill(guard, kGuard);
  }
  return first;
}

}  // namespace pyneedle
