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
constexpr int64_t kStripElements = 8192;

int64_t strip_length(const Expression& expression) {
  const auto room =
      static_cast<std::uint64_t>(kStripElements / (expression.inputs + expression.step_count));
  return static_cast<int64_t>(std::bit_floor(room));
}

/// Where a step reads a value: in its array if that is plain, else in its strip.
template <typename T>
struct Stream {
  const T* data;
  /// From one vector to the next. It is zero for a value that is the same throughout the tile.
  int64_t step = simd::kLanes<T>;

  PYNEEDLE_INLINE simd::Vec<T> next() {
    const simd::Vec<T> values = simd::load(data);
    data += step;
    return values;
  }
};

/// One step over `count` elements, a multiple of the vector width.
template <typename T>
PYNEEDLE_INLINE void run_step(Opcode op, Stream<T> first, Stream<T> second, Stream<T> third, T* to,
                              int64_t count) {
  using V = simd::Vec<T>;
  with_operation<T, simd::kLanes<T>>(op, [&](auto function) {
#pragma nounroll
    for (const T* end = to + count; to < end; to += simd::kLanes<T>) {
      if constexpr (std::is_invocable_v<decltype(function), V>) {
        simd::store(to, V(function(first.next())));
      } else if constexpr (std::is_invocable_v<decltype(function), V, V>) {
        simd::store(to, V(function(first.next(), second.next())));
      } else {
        simd::store(to, V(function(first.next(), second.next(), third.next())));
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

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    // The inputs' strips, then the steps'.
    alignas(64) T strips[kStripElements];
    alignas(64) T splats[Expression::kMaxConstants][kLanes];
    Stream<T> values[Expression::kMaxValues];
    Loaded loaded[Expression::kMaxInputs];
#pragma nounroll
    for (int i = 0; i < constant_count; ++i) {
      simd::store(splats[i], V(constants[i]));
      values[input_count + i] = {splats[i], 0};
    }
    walk.for_each_tile(
        task, [&](const auto& position, const TileShape& tile) PYNEEDLE_INLINE_LAMBDA {
#pragma nounroll
          for (int i = 0; i < input_count; ++i) {
            values[i] = read(walk.operands[i + 1], {walk.offset_at(position, i + 1), tile},
                             loaded[i], strips + (i * strip));
          }
          compute(walk.offset_at(position, 0), tile, values, strips + (input_count * strip));
        });
  }

  static PYNEEDLE_INLINE Stream<T> read(const TiledOperand<T>& input, const Loaded& wanted,
                                        Loaded& loaded, T* own) {
    const auto& [offset, tile] = wanted;
    if (const T* found = input.in_place(offset, tile)) return {found};
    if (!input.needs_conversion() && input.at(offset).steps_by(0, tile)) {
      simd::store(own, V(*input.at(offset).first_plane.data));
      loaded = {};
      return {own, 0};
    }
    if (offset != loaded.offset || tile != loaded.tile) {
      // The lanes beyond the tile are computed too, so they get a harmless value.
      simd::store(own + round_up(tile.size(), kLanes) - kLanes, V(1));
      input.load(offset, tile, TileRef<T>::in_strip(own, tile));
      loaded = wanted;
    }
    return {own};
  }

  PYNEEDLE_INLINE void compute(int64_t offset, const TileShape& tile, Stream<T>* values,
                               T* strips) const {
    const TiledOperand<T>& out = walk.operands[0];
    const int64_t count = round_up(tile.size(), kLanes);
    T* const direct = out.in_place(offset, tile);
    T* result = nullptr;
#pragma nounroll
    for (int i = 0; i < step_count; ++i) {
      const auto& operands = steps[i].operands;
      result = direct != nullptr && i + 1 == step_count ? direct : strips + (i * strip);
      run_step(steps[i].op, values[operands[0]], values[operands[1]], values[operands[2]], result,
               count);
      values[input_count + constant_count + i] = {result};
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

/// A copy into an array of T needs no strips.
template <typename T>
struct Copier {
  /// Small enough for the lines of a transposed input to stay in L1.
  static constexpr int64_t kTileElements = 4096;

  TileWalk<T> walk;

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    walk.for_each_tile(task,
                       [&](const auto& position, const TileShape& tile) PYNEEDLE_INLINE_LAMBDA {
                         walk.operands[1].load(walk.offset_at(position, 1), tile,
                                               walk.operands[0].at(walk.offset_at(position, 0)));
                       });
  }
};

bool is_copy(const Expression& expression) {
  return expression.inputs == 1 && expression.constant_count == 0 && expression.step_count == 1 &&
         expression.steps[0].op == Opcode::copy;
}

void submit_elementwise(const Submission& submission) {
  if (submission.array(0).size() == 0) return;
  if (submission.on_gpu_schedule()) return submit_elementwise_on_gpu(submission);
  const auto& params = submission.params<ElementwiseParams>();
  const Expression& expression = params.expression;
  dispatch_number(params.compute, [&]<typename T>() {
    if (is_copy(expression) && submission.array(0).dtype() == kDTypeOf<T>) {
      const Copier<T> copier{TileWalk<T>(submission, 2, Copier<T>::kTileElements)};
      return submission.for_each_task(copier.walk.tasks(), copier);
    }
    const int64_t strip = strip_length(expression);
    Interpreter<T> kernel{.walk = TileWalk<T>(submission, expression.inputs + 1, strip),
                          .input_count = expression.inputs,
                          .constant_count = expression.constant_count,
                          .step_count = expression.step_count,
                          .strip = strip};
    for (int i = 0; i < expression.constant_count; ++i) {
      kernel.constants[i] = value_of<T>(expression.constants[i]);
    }
    std::ranges::copy(expression.steps, kernel.steps);
    submission.for_each_task(kernel.walk.tasks(), kernel);
  });
}

}  // namespace

const Kernel kElementwise{
    .name = "elementwise", .submit = submit_elementwise, .is_elementwise = true};

}  // namespace pyneedle
