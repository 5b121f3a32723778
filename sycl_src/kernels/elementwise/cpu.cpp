#include "kernels/elementwise/record.hpp"

#include <bit>

#include "kernels/common/dispatch.hpp"
#include "kernels/elementwise/cpu_shortcuts.hpp"
#include "kernels/elementwise/cpu_steps.hpp"
#include "kernels/elementwise/cpu_walk.hpp"
#include "launch/slicing.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

// A strip is long enough to hide the cost of interpreting a step, and short enough for every value
// to stay in L1. So the fewer values a program has, the longer its strips.
constexpr int64_t kStripElements = 8192;
// A single step seldom uses its strips, since it reads and writes the arrays themselves.
constexpr int64_t kSingleStepElements = 12288;

int64_t strip_length(const Expression& expression) {
  const int64_t elements = expression.step_count == 1 ? kSingleStepElements : kStripElements;
  const auto room =
      static_cast<std::uint64_t>(elements / (expression.inputs + expression.step_count));
  return static_cast<int64_t>(std::bit_floor(room));
}

/// If the tile's own rows are not whole vectors, it is one long row, in row-major order.
template <typename T>
PYNEEDLE_INLINE Sweep sweep_through(const TileShape& tile, int64_t shortest_row) {
  const bool by_rows =
      tile.planes == 1 && tile.columns >= shortest_row && tile.columns % simd::kLanes<T> == 0;
  return by_rows ? Sweep{tile.rows, tile.columns}
                 : Sweep{1, round_up(tile.size(), simd::kLanes<T>)};
}

/// Whether the rows of an operand's tile have their elements `step` apart, and need no padding.
template <typename T>
PYNEEDLE_INLINE bool fits(Sweep sweep, const TiledOperand<T>& operand, const TileShape& tile,
                          int64_t step) {
  if (operand.needs_conversion() || operand.strides[0] != step) return false;
  return sweep.rows > 1 ||
         (operand.at(0).steps_by(step, tile) && (step == 0 || sweep.length == tile.size()));
}

template <typename T>
struct Interpreter {
  static constexpr int kLanes = simd::kLanes<T>;
  using V = simd::Vec<T>;

  /// The tile that an input's strip holds. That of a broadcast input often serves again.
  struct Loaded {
    int64_t offset = 0;
    TileShape tile;
  };

  TileWalk<T> walk;
  TiledOperand<T> second_out;
  T constants[Expression::kMaxConstants];
  Expression::Step steps[Expression::kMaxValues];
  int input_count;
  int constant_count;
  int step_count;
  /// The step that gives the second result, or -1.
  int second_step;
  int64_t strip;

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    // The inputs' strips, then the steps'.
    alignas(64) T strips[kSingleStepElements];
    alignas(64) T splats[Expression::kMaxConstants][kLanes];
    Rows<T> values[Expression::kMaxValues];
    Loaded loaded[Expression::kMaxInputs];
#pragma nounroll
    for (int i = 0; i < constant_count; ++i) {
      simd::store(splats[i], V(constants[i]));
      values[input_count + i] = {splats[i], 0, 0};
    }
    walk.for_each_tile(
        task, [&](const auto& position, const TileShape& tile) PYNEEDLE_INLINE_LAMBDA {
          // Every step pays for each row, while a copy into a strip is paid for once.
          const Sweep sweep = sweep_through<T>(tile, step_count * kLanes);
#pragma nounroll
          for (int i = 0; i < input_count; ++i) {
            values[i] = read(walk.operands[i + 1], {walk.offset_at(position, i + 1), tile}, sweep,
                             loaded[i], strips + (i * strip));
          }
          compute(walk.offset_at(position, 0), tile, sweep, values, strips + (input_count * strip));
        });
  }

  static PYNEEDLE_INLINE Rows<T> read(const TiledOperand<T>& input, const Loaded& wanted,
                                      Sweep sweep, Loaded& loaded, T* own) {
    const int64_t offset = wanted.offset;
    const TileShape& tile = wanted.tile;
    if (fits(sweep, input, tile, 1)) return {input.at(offset).first_plane.data, input.strides[1]};
    if (fits(sweep, input, tile, 0)) {
#pragma nounroll
      for (int64_t row = 0; row < sweep.rows; ++row) {
        simd::store(own + (row * kLanes), V(*input.at(offset).first_plane.at(row, 0)));
      }
      loaded = {};
      return {own, kLanes, 0};
    }
    if (offset != loaded.offset || tile != loaded.tile) {
      // The lanes beyond the tile are computed too, so they get a harmless value.
      simd::store(own + (sweep.rows * sweep.length) - kLanes, V(1));
      input.load(offset, tile, TileRef<T>::in_strip(own, tile));
      loaded = wanted;
    }
    return {own, sweep.length};
  }

  PYNEEDLE_INLINE void compute(int64_t offset, const TileShape& tile, Sweep sweep, Rows<T>* values,
                               T* strips) const {
#pragma nounroll
    for (int i = 0; i < step_count; ++i) {
      const auto& [op, from, rounding] = steps[i];
      const bool is_stored = i + 1 == step_count || i == second_step;
      const TiledOperand<T>& out = i == second_step ? second_out : walk.operands[0];
      const bool is_direct = is_stored && fits(sweep, out, tile, 1);
      const bool needs_flags = is_stored && out.dtype == DType::boolean && !is_comparison(op);
      const TargetRows<T> target =
          is_direct ? TargetRows<T>{out.at(offset).first_plane.data, out.strides[1], true}
                    : TargetRows<T>{strips + (i * strip), sweep.length, needs_flags};
      const Rows<T> result =
          run_step(op, rounding, values[from[0]], values[from[1]], values[from[2]], target, sweep);
      values[input_count + constant_count + i] = result;
      if (needs_flags) {
        map_rows([](V a) { return a != 0 ? V(1) : V(0); }, result, result, result, target, sweep);
      }
      if (is_stored && !is_direct) {
        out.store(offset, tile, result.data, sweep.rows > 1 ? result.row_step : tile.columns);
      }
    }
  }
};

void submit_elementwise(const Submission& submission) {
  if (submission.array(0).size() == 0) return;
  if (submission.on_gpu_schedule()) return submit_elementwise_on_gpu(submission);
  if (submit_copy(submission) || submit_mask_logic(submission) || submit_narrow_step(submission) ||
      submit_rows_and_numbers(submission)) {
    return;
  }
  const auto& params = submission.params<ElementwiseParams>();
  const Expression& expression = params.expression;
  dispatch_number(params.compute, [&]<typename T>() {
    const int64_t strip = strip_length(expression);
    Interpreter<T> kernel{.walk = TileWalk<T>(submission, expression.inputs + 1, strip),
                          .input_count = expression.inputs,
                          .constant_count = expression.constant_count,
                          .step_count = expression.step_count,
                          .second_step = -1,
                          .strip = strip};
    if (expression.second_result) {
      const Array& second = submission.array(expression.inputs + 1);
      kernel.second_step = *expression.second_result;
      kernel.second_out = kernel.walk.operands[0];
      kernel.second_out.data = second.data();
      kernel.second_out.dtype = second.dtype();
    }
    for (int i = 0; i < expression.constant_count; ++i) {
      kernel.constants[i] = value_of<T>(expression.constants[i]);
    }
    std::ranges::copy(expression.steps, kernel.steps);
    submission.for_each_task(kernel.walk.tasks(), kernel);
  });
}

Cuts any_axis(const Launch& record) {
  const Array& out = record.array(0);
  Cuts cuts;
  for (int axis = 0; axis < out.rank(); ++axis) {
    if (out.extent(axis) == 1) continue;
    Cut& cut = cuts.emplace_back(Cut(record, {}, out.size()));
    for (int i = 0; i < std::ssize(record.operands); ++i) cut.add(record, {i, axis});
  }
  return cuts;
}

constexpr Slicing kSlicing{any_axis};

}  // namespace

const Kernel kElementwise{.name = "elementwise",
                          .submit = submit_elementwise,
                          .is_elementwise = true,
                          .slicing = &kSlicing};

}  // namespace pyneedle
