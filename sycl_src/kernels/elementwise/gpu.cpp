#include <numeric>

#include "kernels/common/dispatch.hpp"
#include "kernels/elementwise/formulas.hpp"
#include "kernels/elementwise/gpu_walk.hpp"
#include "kernels/elementwise/record.hpp"

namespace pyneedle {
namespace {

template <typename T>
using Chunk = simd::Vec<T, simd::kChunk<T>>;

/// `op` of as many of `operand(0)`, `operand(1)` and `operand(2)` as it takes.
template <typename T, typename Operand>
PYNEEDLE_INLINE Chunk<T> apply(Opcode op, const Operand& operand) {
  using V = Chunk<T>;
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

/// One op on flat float32 arrays, which is most launches, needs no indices and no local memory.
struct SingleStep {
  float* out;
  /// Null where the operand is a constant.
  const float* arrays[3];
  float constants[3];
  Opcode op;

  SingleStep(const Submission& submission, const Expression& expression)
      : out(submission.data<float>(0)), arrays{}, constants{}, op(expression.steps[0].op) {
    for (int i = 0; i < operand_count(op); ++i) {
      const int value = expression.steps[0].operands[i];
      if (value < expression.inputs) {
        arrays[i] = submission.data<float>(value + 1);
      } else {
        constants[i] = value_of<float>(expression.constants[value - expression.inputs]);
      }
    }
  }

  PYNEEDLE_INLINE void operator()(int64_t chunk) const {
    const int64_t at = chunk * simd::kChunk<float>;
    const auto operand = [&](int i) PYNEEDLE_INLINE_LAMBDA {
      return arrays[i] != nullptr ? simd::load_aligned(arrays[i] + at) : Chunk<float>(constants[i]);
    };
    simd::store_aligned(out + at, apply<float>(op, operand));
  }
};

/// A step whose values are numbered by their slots in local memory, packed into one word.
class Instruction {
 public:
  static constexpr int kFieldBits = 6;
  static constexpr int kResult = 3;

  Instruction() = default;
  Instruction(Opcode op, const std::array<int, 4>& slots) : bits_(static_cast<std::uint32_t>(op)) {
    for (int i = 0; i <= kResult; ++i) bits_ |= static_cast<std::uint32_t>(slots[i]) << shift(i);
  }

  [[nodiscard]] Opcode op() const { return static_cast<Opcode>(bits_ & 0xFF); }
  /// Of operand `i`, or of the result.
  [[nodiscard]] int slot(int i) const {
    return static_cast<int>((bits_ >> shift(i)) % (1U << kFieldBits));
  }

 private:
  static constexpr int shift(int i) { return 8 + (i * kFieldBits); }

  std::uint32_t bits_ = 0;
};

/// An expression in which a result takes the slot of a value that is dead, since the fewer slots
/// a team needs, the more teams run at once. The inputs and constants keep their numbers.
struct Program {
  Instruction instructions[Expression::kMaxValues];
  int length;
  int slots;

  explicit Program(const Expression& expression)
      : length(expression.step_count), slots(expression.inputs + expression.constant_count) {
    const int arguments = slots;
    std::array<int, Expression::kMaxValues> last_reader{};
    for (int i = 0; i < length; ++i) {
      const Expression::Step& step = expression.steps[i];
      for (int j = 0; j < operand_count(step.op); ++j) last_reader[step.operands[j]] = i;
    }
    std::array<int, Expression::kMaxValues> slot_of{};
    std::iota(slot_of.begin(), slot_of.end(), 0);
    std::array<int, Expression::kMaxValues> busy_until = last_reader;
    for (int i = 0; i < length; ++i) {
      int slot = 0;
      while (slot < slots && busy_until[slot] > i) ++slot;
      slots = std::max(slots, slot + 1);
      slot_of[arguments + i] = slot;
      busy_until[slot] = last_reader[arguments + i];
      const auto& [op, from, rounding] = expression.steps[i];
      instructions[i] = {op, {slot_of[from[0]], slot_of[from[1]], slot_of[from[2]], slot}};
    }
  }
};

/// Each member runs the program on one chunk. The program and its values are in local memory,
/// which unlike registers and kernel arguments can be indexed at run time.
template <typename T>
struct TeamInterpreter {
  static constexpr int kSize = 128;
  static constexpr int kResident = sizeof(T) == 4 ? 8 : 1;
  static constexpr int kProgramBytes = round_up<int>(sizeof(Program::instructions), 64);
  static constexpr int kSlotBytes = kSize * sizeof(Chunk<T>);
  static_assert(kProgramBytes + (Expression::kMaxValues * kSlotBytes) <= kMaxTeamBytes);

  ChunkWalk<T> walk;
  Program program;
  T constants[Expression::kMaxConstants];
  int constant_count;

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
      run(chunk, instructions, local + kProgramBytes + (team.member() * sizeof(Chunk<T>)));
    }
  }

  PYNEEDLE_INLINE void run(int64_t chunk, const Instruction* instructions,
                           std::byte* values) const {
    const auto slot = [&](int i) { return reinterpret_cast<T*>(values + (i * kSlotBytes)); };
    const auto place = walk.locate(chunk);
    const int input_count = walk.operand_count - 1;
    // Every load is under way before the first is waited for.
    Chunk<T> inputs[Expression::kMaxInputs] = {};
    unrolled_while<Expression::kMaxInputs>([&](auto i) PYNEEDLE_INLINE_LAMBDA {
      if (i < input_count) inputs[i] = walk.operands[i + 1].load(place.offsets[i + 1], place.lanes);
      return i < input_count;
    });
    unrolled_while<Expression::kMaxConstants>([&](auto i) PYNEEDLE_INLINE_LAMBDA {
      if (i < constant_count) simd::store_aligned(slot(input_count + i), Chunk<T>(constants[i]));
      return i < constant_count;
    });
    unrolled_while<Expression::kMaxInputs>([&](auto i) PYNEEDLE_INLINE_LAMBDA {
      if (i < input_count) simd::store_aligned(slot(i), inputs[i]);
      return i < input_count;
    });
    Chunk<T> result = 0;
#pragma nounroll
    for (int i = 0; i < program.length; ++i) {
      const Instruction step = instructions[i];
      result = apply<T>(step.op(), [&](int j) { return simd::load_aligned(slot(step.slot(j))); });
      simd::store_aligned(slot(step.slot(Instruction::kResult)), result);
    }
    walk.operands[0].store(place.offsets[0], place.lanes, result);
  }
};

}  // namespace

void submit_elementwise_on_gpu(const Submission& submission) {
  const auto& params = submission.params<ElementwiseParams>();
  const Expression& expression = params.expression;
  dispatch_number(params.compute, [&]<typename T>() {
    const ChunkWalk<T> walk(submission, expression.inputs + 1);
    if (std::is_same_v<T, float> && expression.step_count == 1 && walk.is_flat()) {
      return submission.for_each_item(walk.chunks, SingleStep(submission, expression));
    }
    using Interpreter = TeamInterpreter<T>;
    Interpreter kernel{walk, Program(expression), {}, expression.constant_count};
    for (int i = 0; i < expression.constant_count; ++i) {
      kernel.constants[i] = value_of<T>(expression.constants[i]);
    }
    submission.for_each_team<std::byte, Interpreter::kSize, Interpreter::kResident>(
        ceil_div(walk.chunks, Interpreter::kSize),
        Interpreter::kProgramBytes + (kernel.program.slots * Interpreter::kSlotBytes), kernel);
  });
}

}  // namespace pyneedle
