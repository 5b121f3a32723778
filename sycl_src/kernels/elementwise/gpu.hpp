#pragma once

#include "launch/launch.hpp"

namespace pyneedle {

/// The GPU schedule of `kElementwise`.
void submit_elementwise_on_gpu(const Submission& submission);

}  // namespace pyneedle
