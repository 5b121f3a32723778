#include "kernels/elementwise/cpu_shortcuts.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/prefetch.hpp"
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
  static constexpr int64_t kTileElements = 16384;
  using Bytes = simd::Vec<std::uint8_t, kLanes>;

  TileWalk<std::uint8_t> walk;
  int last_input;
  /// Indexed by the number of operands that are true.
  std::array<std::uint8_t, 3> truth;

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    walk.for_each_tile(task, [&](const auto& position,
                                 const TileShape& tile) PYNEEDLE_INLINE_LAMBDA {
      const auto tile_of = [&](int i) { return walk.operands[i].at(walk.offset_at(position, i)); };
      const auto out = tile_of(0);
      const auto first = tile_of(1);
      const auto second = tile_of(last_input);
#pragma nounroll
      for (int64_t plane = 0; plane < tile.planes; ++plane) {
        combine(first.plane(plane), second.plane(plane), out.plane(plane), tile);
      }
    });
  }

  PYNEEDLE_INLINE void combine(Block<std::uint8_t> first, Block<std::uint8_t> second,
                               Block<std::uint8_t> out, TileShape tile) const {
    const Bytes of_none = truth[0];
    const Bytes of_one = truth[1];
    const Bytes of_both = truth[2];
#pragma nounroll
    for (int64_t row = 0; row < tile.rows; ++row) {
#pragma nounroll
      for (int64_t column = 0; column < tile.columns; column += kLanes) {
        const int64_t left = tile.columns - column;
        const auto is_true = [&](const Block<std::uint8_t>& mask) {
          const std::uint8_t* from = mask.at(row, column);
          return (mask.column_stride == 0 ? Bytes(*from)
                                          : simd::load<std::uint8_t, kLanes>(from, left)) != 0;
        };
        const auto a = is_true(first);
        const auto b = is_true(second);
        simd::store(out.at(row, column), (a & b) ? of_both : ((a | b) ? of_one : of_none), left);
      }
    }
  }
};

/// For `MaskLogic`. Negation, which arrives as a comparison with zero, has one input as both.
std::optional<std::array<std::uint8_t, 3>> truth_table(const Expression& expression) {
  const auto& [op, operands, rounding] = expression.steps[0];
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

/// Adds or multiplies float32 rows and one number for each row, which stays in a register.
struct RowsAndNumbers {
  static constexpr int kLanes = simd::kLanes<float>;
  static constexpr int64_t kTileElements = 65536;
  static constexpr int64_t kShortestRow = 256;
  static constexpr int64_t kAheadBytes = 1024;

  TileWalk<float> walk;
  /// Which operand holds the rows. The other input holds the numbers.
  int rows;
  bool multiplies;

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    walk.for_each_tile(task, [&](const auto& position,
                                 const TileShape& tile) PYNEEDLE_INLINE_LAMBDA {
      const auto tile_of = [&](int i) { return walk.operands[i].at(walk.offset_at(position, i)); };
      const auto out = tile_of(0);
      const auto values = tile_of(rows);
      const auto numbers = tile_of(3 - rows);
#pragma nounroll
      for (int64_t plane = 0; plane < tile.planes; ++plane) {
#pragma nounroll
        for (int64_t row = 0; row < tile.rows; ++row) {
          float* const to = out.plane(plane).at(row, 0);
          const float* const from = values.plane(plane).at(row, 0);
          const float number = *numbers.plane(plane).at(row, 0);
          if (multiplies) {
            map_row(to, from, tile.columns, [=](auto value) { return value * number; });
          } else {
            map_row(to, from, tile.columns, [=](auto value) { return value + number; });
          }
        }
      }
    });
  }

  template <typename Function>
  static PYNEEDLE_INLINE void map_row(float* to, const float* from, int64_t count,
                                      const Function& function) {
    int64_t i = 0;
#pragma nounroll
    for (; i + kLanes <= count; i += kLanes) {
      prefetch<Cache::l1>(to + i, kAheadBytes);
      simd::store(to + i, function(simd::load(from + i)));
    }
#pragma nounroll
    for (; i < count; ++i) to[i] = function(from[i]);
  }
};

}  // namespace

bool submit_rows_and_numbers(const Submission& submission) {
  const auto& [expression, compute] = submission.params<ElementwiseParams>();
  const auto& [op, operands, rounding] = expression.steps[0];
  const auto is_float32 = [](const Operand& operand) {
    return operand.array.dtype() == DType::float32;
  };
  // A tile is a task, so a small result would leave cores idle.
  if (submission.array(0).size() <
          2 * submission.info().compute_units * RowsAndNumbers::kTileElements ||
      expression.step_count != 1 || expression.inputs != 2 || expression.constant_count != 0 ||
      expression.second_result || (op != Opcode::add && op != Opcode::multiply) ||
      operands[0] == operands[1] || rounding != Rounding::none || compute != DType::float32 ||
      !std::ranges::all_of(submission.record().operands, is_float32)) {
    return false;
  }
  const TileWalk<float> walk(submission, 3, RowsAndNumbers::kTileElements);
  const int64_t first_step = walk.operands[1].strides[0];
  if (!walk.has_plain_rows(3) || first_step == walk.operands[2].strides[0] ||
      walk.extents[0] < RowsAndNumbers::kShortestRow) {
    return false;
  }
  submission.for_each_task(walk.tasks(),
                           RowsAndNumbers{walk, first_step == 1 ? 1 : 2, op == Opcode::multiply});
  return true;
}

bool submit_copy(const Submission& submission) {
  const auto& [expression, compute] = submission.params<ElementwiseParams>();
  if (expression.inputs != 1 || expression.constant_count != 0 || expression.step_count != 1 ||
      expression.steps[0].op != Opcode::copy || expression.steps[0].rounding != Rounding::none) {
    return false;
  }
  const DType dtype = submission.array(0).dtype();
  if (dtype == computed_in(compute)) {
    dispatch_number(dtype, [&]<typename T>() { submit_tile_copies<T, true>(submission); });
  } else if (dtype != submission.array(1).dtype() || computed_in(dtype) != computed_in(compute)) {
    return false;
  } else if (is_narrow(dtype)) {
    submit_tile_copies<std::uint16_t, false>(submission);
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
  const auto is_mask = [](const Operand& operand) {
    return operand.array.dtype() == DType::boolean;
  };
  if (!std::ranges::all_of(submission.record().operands, is_mask)) return false;
  const TileWalk<std::uint8_t> walk(submission, expression.inputs + 1, MaskLogic::kTileElements);
  if (!walk.has_plain_rows(expression.inputs + 1)) return false;
  submission.for_each_task(walk.tasks(), MaskLogic{walk, expression.inputs, *truth});
  return true;
}

}  // namespace pyneedle
