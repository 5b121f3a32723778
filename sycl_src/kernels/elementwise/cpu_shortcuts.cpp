#include "kernels/elementwise/cpu_shortcuts.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/elementwise/cpu_walk.hpp"
#include "launch/opcodes.hpp"

namespace pyneedle {
namespace {

/// The output is an array of T. Unless the copy `Converts`, so is the input.
template <typename T, bool Converts>
void submit_tile_copies(const Submission& submission) {
  // Small enough for the lines of a transposed input to stay in L1.
  constexpr int64_t kTileElements = 4096;
  const TileWalk<T> walk(submission, 2, kTileElements);
  submission.for_each_task(walk.tasks(), [walk](int64_t task) {
    walk.for_each_tile(task,
                       [&](const auto& position, const TileShape& tile) PYNEEDLE_INLINE_LAMBDA {
                         const TileRef<T> to = walk.operands[0].at(walk.offset_at(position, 0));
                         const int64_t offset = walk.offset_at(position, 1);
                         if constexpr (Converts) {
                           walk.operands[1].load(offset, tile, to);
                         } else {
                           copy_tile(walk.operands[1].template at<const T>(offset), to, tile);
                         }
                       });
  });
}

struct MaskLogic {
  static constexpr int kLanes = 16;
  static constexpr int64_t kTaskElements = 65536;
  using Bytes = simd::Vec<std::uint8_t, kLanes>;

  std::uint8_t* out;
  const std::uint8_t* first;
  const std::uint8_t* second;
  int64_t size;
  /// Indexed by the number of operands that are true.
  std::array<std::uint8_t, 3> truth;

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    const int64_t end = smaller((task + 1) * kTaskElements, size);
#pragma nounroll
    for (int64_t at = task * kTaskElements; at < end; at += kLanes) {
      const auto a = simd::load<std::uint8_t, kLanes>(first + at, end - at) != 0;
      const auto b = simd::load<std::uint8_t, kLanes>(second + at, end - at) != 0;
      const Bytes result =
          (a & b) ? Bytes(truth[2]) : ((a | b) ? Bytes(truth[1]) : Bytes(truth[0]));
      simd::store(out + at, result, end - at);
    }
  }
};

/// For `MaskLogic`. Negation, which arrives as a comparison with zero, has one input as both.
std::optional<std::array<std::uint8_t, 3>> truth_table(const Expression& expression) {
  const auto& [op, operands] = expression.steps[0];
  if (expression.step_count != 1 || operands[0] == operands[1]) return std::nullopt;
  if (expression.inputs == 1 && expression.constant_count == 1 && op == Opcode::equal &&
      expression.constants[0].real == 0) {
    return {{1, 0, 0}};
  }
  if (expression.inputs != 2 || expression.constant_count != 0) return std::nullopt;
  if (op == Opcode::minimum) return {{0, 0, 1}};
  if (op == Opcode::maximum) return {{0, 1, 1}};
  if (op == Opcode::not_equal) return {{0, 1, 0}};
  return std::nullopt;
}

}  // namespace

bool submit_copy(const Submission& submission) {
  const auto& [expression, compute] = submission.params<ElementwiseParams>();
  if (expression.inputs != 1 || expression.constant_count != 0 || expression.step_count != 1 ||
      expression.steps[0].op != Opcode::copy) {
    return false;
  }
  const DType dtype = submission.array(0).dtype();
  if (dtype == computed_in(compute)) {
    dispatch_number(dtype, [&]<typename T>() { submit_tile_copies<T, true>(submission); });
  } else if (dtype != submission.array(1).dtype() || is_floating(dtype)) {
    return false;
  } else if (dtype == DType::int32) {
    submit_tile_copies<std::int32_t, false>(submission);
  } else {
    submit_tile_copies<std::uint8_t, false>(submission);
  }
  return true;
}

bool submit_mask_logic(const Submission& submission) {
  const Expression& expression = submission.params<ElementwiseParams>().expression;
  const auto truth = truth_table(expression);
  if (!truth) return false;
  const Array& out = submission.array(0);
  for (const Operand& operand : submission.record().operands) {
    if (operand.array.dtype() != DType::boolean || !operand.array.is_dense(out.order()))
      return false;
  }
  const MaskLogic kernel{submission.data<std::uint8_t>(0), submission.data<std::uint8_t>(1),
                         submission.data<std::uint8_t>(expression.inputs), out.size(), *truth};
  submission.for_each_task(ceil_div(kernel.size, MaskLogic::kTaskElements), kernel);
  return true;
}

}  // namespace pyneedle
