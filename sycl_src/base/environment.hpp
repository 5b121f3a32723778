#pragma once

#include <cstdlib>
#include <string_view>

#include "base/errors.hpp"

namespace pyneedle {

/// Empty if the variable is not set.
inline std::string_view environment_value(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

/// A variable that must be 0 or 1, if it is set.
inline bool environment_switch(const char* variable, bool by_default) {
  const std::string_view value = environment_value(variable);
  if (value.empty()) return by_default;
  if (value != "0" && value != "1") fail(variable, " must be 0 or 1, not \"", value, "\"");
  return value == "1";
}

}  // namespace pyneedle
