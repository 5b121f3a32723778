#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace pyneedle {

/// A wrong shape, size, device or setting. Python sees ValueError.
using ValueError = std::invalid_argument;

/// An index, axis or label out of range. Python sees IndexError.
using IndexError = std::out_of_range;

/// A dtype that the op or the device cannot take. Python sees TypeError.
struct DTypeError : std::logic_error {
  using std::logic_error::logic_error;
};

/// A failure of the device or its driver.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename Error = ValueError, typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

}  // namespace pyneedle
