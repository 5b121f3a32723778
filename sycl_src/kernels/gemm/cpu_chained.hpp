#pragma once

// A packed product whose record has a chain. Its kernels are apart from the others, so that only a
// program that fuses a chain waits for the driver to compile the interpreter.

#include "kernels/elementwise/cpu_chain.hpp"
#include "kernels/gemm/cpu.hpp"

namespace pyneedle::gemm {

/// Ends a StagedStore's strip: runs the chain on the finished sums, while they are in L1.
struct RunChain {
  CpuChain chain;
  /// From one row of the result to the next.
  int64_t row_step;

  template <typename Visit>
  PYNEEDLE_INLINE void for_each_stream(const Visit& visit) const {
    chain.for_each_stream(visit);
  }

  PYNEEDLE_INLINE void store(const Output<Mixed>& /*target*/, const Strip& strip, const float* sums,
                             int64_t pitch) const {
    chain.store({.values = sums,
                 .pitch = pitch,
                 .offset = strip.offsets[0],
                 .row_step = row_step,
                 .rows = strip.block.rows,
                 .columns = strip.block.columns});
  }
};

/// As `submit`, for a result whose rows are as long as its last axis.
template <typename Problem>
void submit_chained(const Submission& submission, const Shape& shape, const Problem& problem) {
  if (shape.result_size() == 0) return;
  submit_staged(submission, shape, problem,
                RunChain{CpuChain(submission), submission.array(0).extent(-1)});
}

}  // namespace pyneedle::gemm
