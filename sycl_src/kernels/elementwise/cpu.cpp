#include "kernels/elementwise/record.hpp"

#include <bit>

#include "kernels/common/dispatch.hpp"
#include "kernels/elementwise/cpu_walk.hpp"
#include "kernels/elementwise/formulas.hpp"
#include "launch/submission.hpp"

namespace pyneedle {
namespace {

// A strip is long enough to hide the cost of interpreting a step, and short enough for every value
// to stay in L1. So the fewer values a program has, the longer its strips.
constexpr int64_t kShortestStrip = 256;
constexpr int64_t kLongestStrip = 1024;
constexpr int64_t kStripElements = Expression::kMaxValues * kShortestStrip;
constexpr int64_t kTaskElements = 16384;

int64_t strip_length(const Expression& expression) {
  const int values = expression.inputs + expression.constant_count + expression.step_count;
  const auto room = static_cast<std::uint64_t>(kStripElements / values);
  return std::min(kLongestStrip, static_cast<int64_t>(std::bit_floor(room)));
}

/// One step over `count` elements, a multiple of the vector width.
template <typename T>
PYNEEDLE_INLINE void run_step(Opcode op, const T* first, const T* second, const T* third, T* to,
                              int64_t count) {
  using V = simd::Vec<T>;
  with_operation<T, simd::kLanes<T>>(op, [&](auto function) {
#pragma nounroll
    for (int64_t i = 0; i < count; i += simd::kLanes<T>) {
      if constexpr (std::is_invocable_v<decltype(function), V>) {
        simd::store(to + i, V(function(simd::load(first + i))));
      } else if constexpr (std::is_invocable_v<decltype(function), V, V>) {
        simd::store(to + i, V(function(simd::load(first + i), simd::load(second + i))));
      } else {
        simd::store(to + i, V(function(simd::load(first + i), simd::load(second + i),
                                       simd::load(third + i))));
      }
    }
  });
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
  T constants[Expression::kMaxConstants];
  Expression::Step steps[Expression::kMaxValues];
  int input_count;
  int constant_count;
  int step_count;
  int64_t strip;
  int64_t tiles_per_task;

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    alignas(64) T strips[kStripElements];
    // A value is read where it lies: in its array if that is plain, else in its strip.
    const T* values[Expression::kMaxValues];
    Loaded loaded[Expression::kMaxInputs];
    const int64_t whole_tile = walk.shape_at({}).size();
#pragma nounroll
    for (int i = 0; i < constant_count; ++i) {
      T* own = strips + ((input_count + i) * strip);
#pragma nounroll
      for (int64_t at = 0; at < whole_tile; at += kLanes) simd::store(own + at, V(constants[i]));
      values[input_count + i] = own;
    }

    const int64_t first = task * tiles_per_task;
    auto position = walk.locate(first);
    for (int64_t left = smaller(tiles_per_task, walk.tiles - first); left > 0; --left) {
      const TileShape tile = walk.shape_at(position);
#pragma nounroll
      for (int i = 0; i < input_count; ++i) {
        values[i] = read(walk.operands[i + 1], {walk.offset_at(position, i + 1), tile}, loaded[i],
                         strips + (i * strip));
      }
      compute(walk.offset_at(position, 0), tile, values, strips);
      walk.advance(position);
    }
  }

  static PYNEEDLE_INLINE const T* read(const TiledOperand<T>& input, const Loaded& wanted,
                                       Loaded& loaded, T* own) {
    if (const T* found = input.in_place(wanted.offset, wanted.tile)) return found;
    if (wanted.offset != loaded.offset || wanted.tile != loaded.tile) {
      // The lanes beyond the tile are computed too, so they get a harmless value.
      simd::store(own + round_up(wanted.tile.size(), kLanes) - kLanes, V(1));
      input.load(wanted.offset, wanted.tile, own);
      loaded = wanted;
    }
    return own;
  }

  PYNEEDLE_INLINE void compute(int64_t offset, const TileShape& tile, const T** values,
                               T* strips) const {
    const TiledOperand<T>& out = walk.operands[0];
    const int64_t count = round_up(tile.size(), kLanes);
    T* const direct = out.in_place(offset, tile);
    T* result = nullptr;
#pragma nounroll
    for (int i = 0; i < step_count; ++i) {
      const int value = input_count + constant_count + i;
      const auto& operands = steps[i].operands;
      result = direct != nullptr && i + 1 == step_count ? direct : strips + (value * strip);
      run_step(steps[i].op, values[operands[0]], values[operands[1]], values[operands[2]], result,
               count);
      values[value] = result;
    }
    if (direct != nullptr) return;
    if (out.dtype == DType::boolean && !is_comparison(steps[step_count - 1].op)) {
#pragma nounroll
      for (int64_t i = 0; i < count; i += kLanes) {
        simd::store(result + i, simd::load(result + i) != 0 ? V(1) : V(0));
      }
    }
    out.store(offset, tile, result);
  }
};

void submit_elementwise(const Submission& submission) {
  if (submission.array(0).size() == 0) return;
  if (submission.on_gpu_schedule()) return submit_elementwise_on_gpu(submission);
  const auto& params = submission.params<ElementwiseParams>();
  const Expression& expression = params.expression;
  const int64_t strip = strip_length(expression);
  dispatch_number(params.compute, [&]<typename T>() {
    Interpreter<T> kernel{.walk = TileWalk<T>(submission, expression.inputs + 1, strip),
                          .input_count = expression.inputs,
                          .constant_count = expression.constant_count,
                          .step_count = expression.step_count,
                          .strip = strip};
    kernel.tiles_per_task = kTaskElements / kernel.walk.shape_at({}).size();
    for (int i = 0; i < expression.constant_count; ++i) {
      kernel.constants[i] = value_of<T>(expression.constants[i]);
    }
    std::ranges::copy(expression.steps, kernel.steps);
    submission.for_each_task(ceil_div(kernel.walk.tiles, kernel.tiles_per_task), kernel);
  });
}

}  // namespace

const Kernel kElementwise{
    .name = "elementwise", .submit = submit_elementwise, .is_elementwise = true};

}  // namespace pyneedle
