#pragma once

// The GPU schedule of one step of an expression, on one work-item's chunk.

#include "kernels/elementwise/program.hpp"

namespace pyneedle {

template <typename T>
using ChunkOf = simd::Vec<T, simd::kChunk<T>>;

/// The result of `step`, where `read(slot)` gives a value.
template <typename T, typename Read>
PYNEEDLE_INLINE ChunkOf<T> run_instruction(Instruction step, const Read& read) {
  ChunkOf<T> result = apply_operation<T, simd::kChunk<T>>(
      step.op(), [&](int i) PYNEEDLE_INLINE_LAMBDA { return read(step.slot(i)); });
  with_rounding<T, simd::kChunk<T>>(
      step.rounding(), [&](auto function) PYNEEDLE_INLINE_LAMBDA { result = function(result); });
  return result;
}

}  // namespace pyneedle
