#include "settings.hpp"

#include <charconv>
#include <cstdlib>
#include <optional>

namespace mock_cuda {
namespace {

std::string_view environment(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    parts.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), parts.back().size() + 1));
  }
  return parts;
}

std::optional<size_t> try_number(std::string_view text) {
  size_t value = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

// A test with a mistyped setting would check something else than it says.
[[noreturn]] void reject(std::string_view text, const char* expected) {
  complain(format("the setting '%s' is not %s", std::string(text).c_str(), expected));
  std::abort();
}

size_t number(std::string_view text) {
  const auto value = try_number(text);
  if (!value) reject(text, "a number");
  return *value;
}

std::vector<Card> installed_cards() {
  const size_t memory = number(environment("MOCK_CUDA_MEMORY", "8589934592"));
  std::vector<Card> cards;
  for (const auto capability : split(environment("MOCK_CUDA_DEVICES", "9.0"), ',')) {
    const auto parts = split(capability, '.');
    if (parts.size() != 2) reject(capability, "a compute capability");
    cards.push_back({static_cast<int>(cards.size()),
                     static_cast<int>(number(parts[0]) * 10 + number(parts[1])), memory});
  }
  return cards;
}

std::vector<Card> visible_cards(const std::vector<Card>& installed) {
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) return installed;
  std::vector<Card> visible;
  for (const auto item : split(list, ',')) {
    const auto index = try_number(item);
    if (!index || *index >= installed.size()) break;  // An invalid index hides all after it.
    visible.push_back(installed[*index]);
  }
  return visible;
}

}  // namespace

Settings read_settings() {
  return {visible_cards(installed_cards()), number(environment("MOCK_CUDA_EXECUTE", "1")) != 0,
          std::string(environment("MOCK_CUDA_LOG", "")),
          number(environment("MOCK_CUDA_WRONG_MMA", "0")) != 0};
}

int driver_version() { return static_cast<int>(number(environment("MOCK_CUDA_VERSION", "12090"))); }

std::vector<InjectedFailure> parse_failures(std::string_view spec) {
  std::vector<InjectedFailure> failures;
  for (const auto item : split(spec, ',')) {
    const auto parts = split(item, ':');
    if (parts.size() != 2 && parts.size() != 3) reject(item, "function:code[:successes]");
    failures.push_back({std::string(parts[0]), static_cast<CUresult>(number(parts[1])),
                        parts.size() == 3 ? number(parts[2]) : 0});
  }
  return failures;
}

}  // namespace mock_cuda
