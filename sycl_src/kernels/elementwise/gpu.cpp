#include "kernels/common/mixed.hpp"
#include "kernels/elementwise/gpu_steps.hpp"
#include "kernels/elementwise/gpu_walk.hpp"
#include "kernels/elementwise/record.hpp"

namespace pyneedle {
namespace {

/// A chunk's bits as they are stored. They are widened in a step of their own, so that every load
/// is under way before the first is waited for.
using RawChunk = ChunkOf<float>;

PYNEEDLE_INLINE RawChunk load_raw(const float* from) { return simd::load_aligned(from); }

PYNEEDLE_INLINE RawChunk load_raw(MixedIn from) {
  const auto* words = reinterpret_cast<const float*>(from.data);
  if (from.dtype == DType::float32) return load_raw(words);
  RawChunk raw = 0;
  raw.lo = simd::load_aligned<float, 2>(words);
  return raw;
}

PYNEEDLE_INLINE ChunkOf<float> widened(RawChunk raw, const float* /*from*/) { return raw; }

PYNEEDLE_INLINE ChunkOf<float> widened(RawChunk raw, MixedIn from) {
  if (from.dtype == DType::float32) return raw;
  const simd::Vec<float, 2> half = raw.lo;
  const auto bits = __builtin_bit_cast(simd::Vec<std::uint16_t, 4>, half);
  return from.dtype == DType::bfloat16 ? simd::decode<BFloat16, 4>(bits)
                                       : simd::decode<Float16, 4>(bits);
}

/// One op on flat arrays of floats, which is most launches, needs no indices and no local memory.
template <typename Storage>
struct SingleStep {
  typename Storage::Out out;
  /// Null where the operand is a constant.
  typename Storage::In arrays[3];
  float constants[3];
  Opcode op;

  SingleStep(const Submission& submission, const Expression& expression)
      : out(Storage::at(submission, 0)), arrays{}, constants{}, op(expression.steps[0].op) {
    for (int i = 0; i < operand_count(op); ++i) {
      const int value = expression.steps[0].operands[i];
      if (value < expression.inputs) {
        arrays[i] = Storage::at(submission, value + 1);
      } else {
        constants[i] = value_of<float>(expression.constants[value - expression.inputs]);
      }
    }
  }

  PYNEEDLE_INLINE void operator()(int64_t chunk) const {
    const int64_t at = chunk * simd::kChunk<float>;
    const auto load = [&](int i) PYNEEDLE_INLINE_LAMBDA {
      return arrays[i] == nullptr ? RawChunk(constants[i]) : load_raw(arrays[i] + at);
    };
    const RawChunk raw[] = {load(0), load(1), load(2)};
    const auto operand = [&](int i) PYNEEDLE_INLINE_LAMBDA { return widened(raw[i], arrays[i]); };
    simd::store_aligned(out + at, apply_operation<float, simd::kChunk<float>>(op, operand));
  }
};

template <typename Storage>
void submit_single_step(const Submission& submission, const Expression& expression,
                        int64_t chunks) {
  submission.for_each_item(chunks, SingleStep<Storage>(submission, expression));
}

/// Each member runs the program on one chunk. The program and its values are in local memory,
/// which unlike registers and kernel arguments can be indexed at run time.
template <typename T>
struct TeamInterpreter {
  static constexpr int kSize = 128;
  static constexpr int kResident = sizeof(T) == 4 ? 8 : 1;
  static constexpr int kProgramBytes = round_up<int>(sizeof(SlotProgram<T>::instructions), 64);
  static constexpr int kSlotBytes = kSize * sizeof(ChunkOf<T>);
  static_assert(kProgramBytes + ((Expression::kMaxValues + 1) * kSlotBytes) <= kMaxTeamBytes);

  ChunkWalk<T> walk;
  SlotProgram<T> program;

  /// A second result waits here: storing it from within the loop would spill registers.
  [[nodiscard]] PYNEEDLE_INLINE int spare_slot() const {
    return program.slots + program.constant_count;
  }

  PYNEEDLE_INLINE void operator()(const Team<kSize>& team, int64_t task, std::byte* local) const {
    auto* instructions = reinterpret_cast<Instruction*>(local);
    if (team.member() == 0) {
      unrolled_while<Expression::kMaxValues>([&](auto i) PYNEEDLE_INLINE_LAMBDA {
        instructions[i] = program.instructions[i];
        return true;
      });
    }
    team.barrier();
    const int64_t chunk = (task * kSize) + team.member();
    if (chunk < walk.chunks) {
      run(chunk, instructions, local + kProgramBytes + (team.member() * sizeof(ChunkOf<T>)));
    }
  }

  PYNEEDLE_INLINE void run(int64_t chunk, const Instruction* instructions,
                           std::byte* values) const {
    const auto slot = [&](int i) { return reinterpret_cast<T*>(values + (i * kSlotBytes)); };
    const auto place = walk.locate(chunk);
    const int input_count = program.input_count;
    // Every load is under way before the first is waited for.
    ChunkOf<T> inputs[Expression::kMaxInputs] = {};
    unrolled_while<Expression::kMaxInputs>([&](auto i) PYNEEDLE_INLINE_LAMBDA {
      if (i < input_count) inputs[i] = walk.operands[i + 1].load(place.offsets[i + 1], place.lanes);
      return i < input_count;
    });
    unrolled_while<Expression::kMaxConstants>([&](auto i) PYNEEDLE_INLINE_LAMBDA {
      if (i >= program.constant_count) return false;
      simd::store_aligned(slot(program.slots + i), ChunkOf<T>(program.constants[i]));
      return true;
    });
    unrolled_while<Expression::kMaxInputs>([&](auto i) PYNEEDLE_INLINE_LAMBDA {
      if (i < input_count) simd::store_aligned(slot(i), inputs[i]);
      return i < input_count;
    });
    ChunkOf<T> result = 0;
#pragma nounroll
    for (int i = 0; i < program.length; ++i) {
      const Instruction step = instructions[i];
      result = run_instruction<T>(step, [&](int at) { return simd::load_aligned(slot(at)); });
      if (step.gives_second_result()) simd::store_aligned(slot(spare_slot()), result);
      simd::store_aligned(slot(step.slot(Instruction::kResult)), result);
    }
    walk.operands[0].store(place.offsets[0], place.lanes, result);
    if (walk.second_out.data != nullptr) {
      walk.second_out.store(place.offsets[0], place.lanes, simd::load_aligned(slot(spare_slot())));
    }
  }
};

}  // namespace

void submit_elementwise_on_gpu(const Submission& submission) {
  const auto& params = submission.params<ElementwiseParams>();
  const Expression& expression = params.expression;
  dispatch_number(params.compute, [&]<typename T>() {
    const ChunkWalk<T> walk(submission, expression.inputs + 1);
    if (std::is_same_v<T, float> && expression.step_count == 1 &&
        expression.steps[0].rounding == Rounding::none && walk.is_flat()) {
      return has_narrow_operand(submission.record())
                 ? submit_single_step<MixedStorage>(submission, expression, walk.chunks)
                 : submit_single_step<PlainStorage<float>>(submission, expression, walk.chunks);
    }
    using Interpreter = TeamInterpreter<T>;
    const Interpreter kernel{walk, SlotProgram<T>(expression)};
    const int slots = kernel.spare_slot() + (expression.second_result ? 1 : 0);
    submission.for_each_team<std::byte, Interpreter::kSize, Interpreter::kResident>(
        ceil_div(walk.chunks, Interpreter::kSize),
        Interpreter::kProgramBytes + (slots * Interpreter::kSlotBytes), kernel);
  });
}

}  // namespace pyneedle
