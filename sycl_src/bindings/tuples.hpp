#pragma once

#include <tuple>
#include <utility>

namespace pyneedle::bindings {

/// Wraps a function that returns a struct of two arrays, so that Python gets a tuple.
template <typename Result, typename... Arguments>
auto returning_pair(Result (*function)(Arguments...)) {
  return [function](Arguments... arguments) {
    const auto [first, second] = function(arguments...);
    return std::pair(first, second);
  };
}

/// The same for three.
template <typename Result, typename... Arguments>
auto returning_triple(Result (*function)(Arguments...)) {
  return [function](Arguments... arguments) {
    const auto [first, second, third] = function(arguments...);
    return std::tuple(first, second, third);
  };
}

}  // namespace pyneedle::bindings
