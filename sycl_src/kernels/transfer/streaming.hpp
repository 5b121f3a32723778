#pragma once

#include <span>

#include "array/array.hpp"

namespace pyneedle {

/// Assigns each source to its target, past the cache if together they would not stay in it.
void assign_all(std::span<const Array> targets, std::span<const Array> sources);

}  // namespace pyneedle
