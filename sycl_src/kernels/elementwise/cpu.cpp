#include "kernels/elementwise/record.hpp"

#include <bit>

#include "kernels/common/dispatch.hpp"
#include "kernels/elementwise/cpu_shortcuts.hpp"
#include "kernels/elementwise/cpu_walk.hpp"
#include "kernels/elementwise/formulas.hpp"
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

/// How the steps go through a tile: in rows of whole vectors. If the tile's own rows are no such,
/// it is one long row, in row-major order.
template <typename T>
struct Sweep {
  int64_t rows;
  int64_t length;

  PYNEEDLE_INLINE Sweep(const TileShape& tile, int64_t shortest_row) {
    const bool by_rows =
        tile.planes == 1 && tile.columns >= shortest_row && tile.columns % simd::kLanes<T> == 0;
    rows = by_rows ? tile.rows : 1;
    length = by_rows ? tile.columns : round_up(tile.size(), simd::kLanes<T>);
  }

  /// Whether the rows of an operand's tile have their elements `step` apart, and need no padding.
  [[nodiscard]] PYNEEDLE_INLINE bool fits(const TiledOperand<T>& operand, const TileShape& tile,
                                          int64_t step) const {
    if (operand.needs_conversion() || operand.strides[0] != step) return false;
    return rows > 1 || (operand.at(0).steps_by(step, tile) && (step == 0 || length == tile.size()));
  }
};

/// Where a value lies during a sweep: in its array if that fits, else in its strip.
template <typename T>
struct Rows {
  T* data;
  int64_t row_step;
  /// From one vector to the next. It is zero for a value that is the same throughout a row.
  int64_t step = simd::kLanes<T>;

  [[nodiscard]] PYNEEDLE_INLINE Rows row(int64_t at) const {
    return {data + (at * row_step), row_step, step};
  }

  PYNEEDLE_INLINE simd::Vec<T> next() {
    const simd::Vec<T> values = simd::load(data);
    data += step;
    return values;
  }
};

template <typename T>
PYNEEDLE_INLINE void run_step(Opcode op, Rows<T> first, Rows<T> second, Rows<T> third,
                              Rows<T> result, Sweep<T> sweep) {
  using V = simd::Vec<T>;
  with_operation<T, simd::kLanes<T>>(op, [&](auto function) PYNEEDLE_INLINE_LAMBDA {
#pragma nounroll
    for (int64_t row = 0; row < sweep.rows; ++row) {
      Rows<T> a = first.row(row);
      Rows<T> b = second.row(row);
      Rows<T> c = third.row(row);
      T* to = result.row(row).data;
#pragma nounroll
      for (const T* end = to + sweep.length; to < end; to += simd::kLanes<T>) {
        if constexpr (std::is_invocable_v<decltype(function), V>) {
          simd::store(to, V(function(a.next())));
        } else if constexpr (std::is_invocable_v<decltype(function), V, V>) {
          simd::store(to, V(function(a.next(), b.next())));
        } else {
          simd::store(to, V(function(a.next(), b.next(), c.next())));
        }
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
          const Sweep<T> sweep(tile, step_count * kLanes);
#pragma nounroll
          for (int i = 0; i < input_count; ++i) {
            values[i] = read(walk.operands[i + 1], {walk.offset_at(position, i + 1), tile}, sweep,
                             loaded[i], strips + (i * strip));
          }
          compute(walk.offset_at(position, 0), tile, sweep, values, strips + (input_count * strip));
        });
  }

  static PYNEEDLE_INLINE Rows<T> read(const TiledOperand<T>& input, const Loaded& wanted,
                                      Sweep<T> sweep, Loaded& loaded, T* own) {
    const int64_t offset = wanted.offset;
    const TileShape& tile = wanted.tile;
    if (sweep.fits(input, tile, 1)) return {input.at(offset).first_plane.data, input.strides[1]};
    if (sweep.fits(input, tile, 0)) {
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

  PYNEEDLE_INLINE void compute(int64_t offset, const TileShape& tile, Sweep<T> sweep,
                               Rows<T>* values, T* strips) const {
    const TiledOperand<T>& out = walk.operands[0];
    const bool is_direct = sweep.fits(out, tile, 1);
    Rows<T> result{};
#pragma nounroll
    for (int i = 0; i < step_count; ++i) {
      const auto& from = steps[i].operands;
      result = is_direct && i + 1 == step_count
                   ? Rows<T>{out.at(offset).first_plane.data, out.strides[1]}
                   : Rows<T>{strips + (i * strip), sweep.length};
      run_step(steps[i].op, values[from[0]], values[from[1]], values[from[2]], result, sweep);
      values[input_count + constant_count + i] = result;
    }
    if (is_direct) return;
    if (out.dtype == DType::boolean && !is_comparison(steps[step_count - 1].op)) {
#pragma nounroll
      for (int64_t i = 0; i < sweep.rows * sweep.length; i += kLanes) {
        simd::store(result.data + i, simd::load(result.data + i) != 0 ? V(1) : V(0));
      }
    }
    out.store(offset, tile, result.data);
  }
};

void submit_elementwise(const Submission& submission) {
  if (submission.array(0).size() == 0) return;
  if (submission.on_gpu_schedule()) return submit_elementwise_on_gpu(submission);
  if (submit_copy(submission) || submit_mask_logic(submission)) return;
  const auto& params = submission.params<ElementwiseParams>();
  const Expression& expression = params.expression;
  dispatch_number(params.compute, [&]<typename T>() {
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
