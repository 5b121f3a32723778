#pragma once

// The GPU schedule of one step of an expression, on one work-item's chunk.

#include "kernels/elementwise/program.hpp"

namespace pyneedle {

template <typename T>
using ChunkOf = simd::Vec<T, simd::kChunk<T>>;

/// `op` of as many of `operand(0)`, `operand(1)` and `operand(2)` as it takes.
template <typename T, typename Operand>
PYNEEDLE_INLINE ChunkOf<T> apply_to_chunk(Opcode op, const Operand& operand) {
  using V = ChunkOf<T>;
  const V a = operand(0);
  const V b = operand_count(op) > 1 ? operand(1) : V(0);
  const V c = operand_count(op) > 2 ? operand(2) : V(0);
  V result = 0;
  with_operation<T, simd::kChunk<T>>(op, [&](auto function) PYNEEDLE_INLINE_LAMBDA {
    if constexpr (std::is_invocable_v<decltype(function), V>) {
      result = function(a);
    } else if constexpr (std::is_invocable_v<decltype(function), V, V>) {
      result = function(a, b);
    } else {
      result = function(a, b, c);
    }
  });
  return result;
}

/// The result of `step`, where `read(slot)` gives a value.
template <typename T, typename Read>
PYNEEDLE_INLINE ChunkOf<T> run_instruction(Instruction step, const Read& read) {
  ChunkOf<T> result = apply_to_chunk<T>(
      step.op(), [&](int i) PYNEEDLE_INLINE_LAMBDA { return read(step.slot(i)); });
  with_rounding<T, simd::kChunk<T>>(
      step.rounding(), [&](auto function) PYNEEDLE_INLINE_LAMBDA { result = function(result); });
  return result;
}

}  // namespace pyneedle
