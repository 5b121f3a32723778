#include "kernels/common/mixed.hpp"
#include "kernels/elementwise/cpu_shortcuts.hpp"
#include "kernels/elementwise/cpu_walk.hpp"
#include "kernels/elementwise/formulas.hpp"

namespace pyneedle {
namespace {

/// Converts in registers, so that the conversions overlap with the traffic to memory. In the
/// interpreter they are passes of their own.
struct NarrowStep {
  static constexpr int kLanes = simd::kLanes<float>;
  static constexpr int kOperands = 3;
  static constexpr int64_t kTileElements = 16384;
  using V = simd::Vec<float>;

  TileWalk<float> walk;
  Opcode op;
  /// For each of the op's operands, its place in the walk; or 0, for a constant.
  int arrays[kOperands] = {};
  float constants[kOperands] = {};

  /// One row of an operand. If `values` is null, it is `constant` throughout.
  struct Line {
    MixedIn values;
    float constant;

    [[nodiscard]] PYNEEDLE_INLINE V at(int64_t column, int64_t count) const {
      return values == nullptr ? V(constant) : simd::load(values + column, count);
    }
  };

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    walk.for_each_tile(
        task, [&](const auto& position, const TileShape& tile) PYNEEDLE_INLINE_LAMBDA {
          const int64_t out_start = walk.offset_at(position, 0);
          int64_t starts[kOperands];
#pragma nounroll
          for (int i = 0; i < kOperands; ++i) starts[i] = walk.offset_at(position, arrays[i]);
#pragma nounroll
          for (int64_t plane = 0; plane < tile.planes; ++plane) {
#pragma nounroll
            for (int64_t row = 0; row < tile.rows; ++row) {
              const auto row_of = [&](int operand, int64_t start) PYNEEDLE_INLINE_LAMBDA {
                const auto& [data, strides, dtype] = walk.operands[operand];
                return MixedOut{data, dtype} + (start + (plane * strides[2]) + (row * strides[1]));
              };
              const auto line = [&](int i) PYNEEDLE_INLINE_LAMBDA -> Line {
                if (arrays[i] == 0) return {{}, constants[i]};
                const MixedIn values = row_of(arrays[i], starts[i]);
                return walk.operands[arrays[i]].strides[0] == 0 ? Line{{}, *values} : Line{values};
              };
              run({line(0), line(1), line(2)}, row_of(0, out_start), tile.columns);
            }
          }
        });
  }

  /// The op is chosen inside the loop, so that there is one copy of the conversions.
  PYNEEDLE_INLINE void run(const Line (&lines)[kOperands], MixedOut out, int64_t columns) const {
#pragma nounroll
    for (int64_t column = 0; column < columns; column += kLanes) {
      const auto operand = [&](int i) PYNEEDLE_INLINE_LAMBDA {
        return lines[i].at(column, columns - column);
      };
      simd::store(out + column, apply_operation<float, kLanes>(op, operand), columns - column);
    }
  }
};

}  // namespace

bool submit_narrow_step(const Submission& submission) {
  constexpr int64_t kShortestRow = 64;
  const auto& [expression, compute] = submission.params<ElementwiseParams>();
  const auto& [op, operands, rounding] = expression.steps[0];
  const auto holds_floats = [](const Operand& operand) {
    return is_floating(operand.array.dtype());
  };
  if (compute != DType::float32 || expression.step_count != 1 || rounding != Rounding::none ||
      !has_narrow_operand(submission.record()) ||
      !std::ranges::all_of(submission.record().operands, holds_floats)) {
    return false;
  }
  NarrowStep kernel{{submission, expression.inputs + 1, NarrowStep::kTileElements}, op};
  if (!kernel.walk.has_plain_rows(expression.inputs + 1) || kernel.walk.extents[0] < kShortestRow) {
    return false;
  }
  for (int i = 0; i < operand_count(op); ++i) {
    if (operands[i] < expression.inputs) {
      kernel.arrays[i] = operands[i] + 1;
    } else {
      kernel.constants[i] = value_of<float>(expression.constants[operands[i] - expression.inputs]);
    }
  }
  submission.for_each_task(kernel.walk.tasks(), kernel);
  return true;
}

}  // namespace pyneedle
