#pragma once

#include <string>

#include "memory/trace.hpp"

namespace pyneedle {

/// A trace as text: its totals, what was live at the peak, and what is new and still live.
std::string summarise(const Trace::Snapshot& snapshot);

}  // namespace pyneedle
