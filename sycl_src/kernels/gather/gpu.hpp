#pragma once

// The GPU schedules of gather.hpp's kernels.

#include "launch/launch.hpp"

namespace pyneedle::lookup {

/// What `row_positions` needs for `size` indices, and `true_positions` for a mask of that size.
Scratch positions_scratch(const Device& device, int64_t size);

void row_positions_on_gpu(const Submission& submission);
void true_positions_on_gpu(const Submission& submission);
void gather_on_gpu(const Submission& submission);
void scatter_on_gpu(const Submission& submission);

}  // namespace pyneedle::lookup
