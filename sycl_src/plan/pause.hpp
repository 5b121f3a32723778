#pragma once

#include "launch/recording.hpp"

namespace pyneedle::plan {

/// Marks where a replay may stop, between a forward and a backward pass that another framework
/// drives. No work is joined across it, but a temporary may be made again after it.
extern const Kernel kPause;

/// Adds the pause to this thread's recording, which may have only one.
void record_pause(Device& device);

}  // namespace pyneedle::plan
