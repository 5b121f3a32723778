#pragma once

#include "kernels/optim/cpu.hpp"
#include "kernels/optim/formulas.hpp"
#include "kernels/optim/gpu.hpp"

namespace pyneedle::optim {

template <typename Rule>
void submit_step(const Submission& submission) {
  if (submission.on_gpu_schedule()) return step_on_gpu(submission, Rule::of(submission));
  step_on_cpu(submission, Rule::of(submission));
}

/// Checks the slots, brings each one's arrays into one layout, and launches `kernel`.
void launch_step(const Kernel& kernel, const Params& params, std::span<const OptimizerSlot> slots,
                 const Array& rate);

}  // namespace pyneedle::optim
