#pragma once

// The GPU schedule of a Chain. Its values stay in registers, so it needs neither a barrier nor
// local memory. It holds the whole interpreter, so a kernel should call it from one place, and only
// in an instantiation of its own.

#include "kernels/common/lanes.hpp"
#include "kernels/elementwise/chain_operands.hpp"
#include "kernels/elementwise/gpu_steps.hpp"

namespace pyneedle {

class GpuChain {
 public:
  using V = ChunkOf<float>;

  explicit GpuChain(const Submission& submission)
      : operands_(submission), program_(submission.record().epilogue.chain->expression) {}

  /// Runs the chain on the first `count` of a kernel's unrounded results, and stores its own. Lane
  /// i is element `offset + i * step` of the dense result. All lie in one row.
  PYNEEDLE_INLINE void store(V values, int64_t offset, int step, int count) const {
    if (count <= 0) return;
    V slots[Chain::kMaxSlots] = {values};
    if (program_.input_count > 1) load_inputs(operands_.locate(offset), step, count, slots);
#pragma nounroll
    for (int i = 0; i < program_.length; ++i) {
      const Instruction instruction = pick(program_.instructions, i);
      const V result = run_instruction<float>(instruction, [&](int slot) PYNEEDLE_INLINE_LAMBDA {
        return slot < program_.slots ? pick(slots, slot)
                                     : V(pick(program_.constants, slot - program_.slots));
      });
      unrolled_while<Chain::kMaxSlots>([&](auto slot) PYNEEDLE_INLINE_LAMBDA {
        slots[slot] = slot == instruction.slot(Instruction::kResult) ? result : slots[slot];
        return true;
      });
      const MixedOut outputs[] = {operands_.result, operands_.second_result};
      if (instruction.gives_second_result() || i + 1 == program_.length) {
        write(pick(outputs, instruction.gives_second_result()) + offset, step, result, count);
      }
    }
  }

 private:
  static constexpr int kLanes = simd::kChunk<float>;

  /// `items[at]`, by selection: an index known only at run time would put them on the stack.
  template <typename Item, int Count>
  static PYNEEDLE_INLINE Item pick(const Item (&items)[Count], int at) {
    Item chosen = items[0];
    unrolled_while<Count>([&](auto i) PYNEEDLE_INLINE_LAMBDA {
      const Item item = items[i];
      if (i == at) chosen = item;
      return true;
    });
    return chosen;
  }

  template <typename Stored>
  static PYNEEDLE_INLINE bool is_whole_chunk(const Stored* data, int step, int count) {
    return step == 1 && count >= kLanes &&
           reinterpret_cast<std::uintptr_t>(data) % (kLanes * sizeof(Stored)) == 0;
  }

  PYNEEDLE_INLINE void load_inputs(const ChainPlace& place, int step, int count, V* slots) const {
    unrolled_while<ChainOperands::kMaxInputs>([&](auto i) PYNEEDLE_INLINE_LAMBDA {
      if (i + 1 >= program_.input_count) return false;
      const ChainInput& input = operands_.inputs[i];
      slots[i + 1] = input.visit([&](const auto* data) PYNEEDLE_INLINE_LAMBDA {
        return read(data + input.offset_at(place), step * input.column_stride, count);
      });
      return true;
    });
  }

  template <typename Stored>
  static PYNEEDLE_INLINE V read(const Stored* from, int step, int count) {
    if (is_whole_chunk(from, step, count)) {
      return simd::convert<float>(simd::load_aligned<Widened<Stored>, kLanes>(from));
    }
    V value = 0;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < count) value[lane] = static_cast<float>(from[lane * step]);
    }
    return value;
  }

  static PYNEEDLE_INLINE void write(MixedOut out, int step, V value, int count) {
    out.visit([&](auto* to) PYNEEDLE_INLINE_LAMBDA {
      if (is_whole_chunk(to, step, count)) return simd::store_aligned(to, value);
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        if (lane < count) put(to + (lane * step), value[lane]);
      }
    });
  }

  ChainOperands operands_;
  SlotProgram<float> program_;
};

}  // namespace pyneedle
