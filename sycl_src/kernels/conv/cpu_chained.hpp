#pragma once

#include "launch/launch.hpp"

namespace pyneedle {

/// Queues the CPU schedule's forward product, for a record that has a chain.
void submit_chained_conv(const Submission& submission);

}  // namespace pyneedle
