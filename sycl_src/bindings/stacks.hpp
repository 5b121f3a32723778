#pragma once

// Python's call stacks as numbers. Every function here needs the GIL, which guards the tables.

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace pyneedle::bindings {

/// A file, a line and a function.
using Frame = std::tuple<std::string, int, std::string>;

/// This thread's stack. Equal stacks get the same number, and the empty one is 0.
std::uint32_t capture_stack();

/// The stack in which `caller` has called `frame`, which need not be running.
std::uint32_t stack_with(std::uint32_t caller, const Frame& frame);

/// Innermost first.
std::vector<Frame> frames_of(std::uint32_t stack);

}  // namespace pyneedle::bindings
