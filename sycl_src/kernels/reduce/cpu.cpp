#include "kernels/reduce/cpu.hpp"

#include "kernels/common/dispatch.hpp"
#include "kernels/common/long_sum.hpp"
#include "kernels/reduce/cpu_walk.hpp"
#include "kernels/reduce/slicing.hpp"

namespace pyneedle {
namespace {

struct Settings {
  TaskPlan plan;
  Reduction op;
  int64_t divisor;
  Dims axes;
};

template <typename T, Reduction Op>
struct ReduceTask {
  using Fold = Folding<T, Op>;
  using V = simd::Vec<T>;
  static constexpr bool kRounds =
      std::is_floating_point_v<T> && Op != Reduction::max && Op != Reduction::min;
  /// Rows that are narrow and have no gaps are taken up to this many at a time, as one wide row.
  static constexpr int64_t kMostJoinedRows = 16;

  /// A running result for each of a strip of outputs, and the rounding error that it carries.
  struct Totals {
    alignas(64) T values[kStripLength];
    alignas(64) T errors[kStripLength];

    PYNEEDLE_INLINE explicit Totals(int64_t width) {
      Fold::clear(values, width);
      if constexpr (kRounds) Fold::clear(errors, width);
    }

    PYNEEDLE_INLINE void add(TaskLanes<T> lanes, V term) {
      V total = lanes.load(values);
      V error = kRounds ? lanes.load(errors) : V(0);
      accumulate(total, error, term);
      lanes.store(values, total);
      if constexpr (kRounds) lanes.store(errors, error);
    }

    /// A block that `is_all` of its outputs' rows needs no running result.
    PYNEEDLE_INLINE void add(const RowBlock<T>& block, int64_t place, bool is_all = false) {
#pragma nounroll
      for (int64_t top = 0; top < block.rows; top += kBlockRows) {
        const int64_t bottom = smaller(top + kBlockRows, block.rows);
        for_each_vector<T>(0, block.width, [&](TaskLanes<T> lanes) PYNEEDLE_INLINE_LAMBDA {
          V folded = Fold::term(lanes, block.first + (top * block.step));
#pragma nounroll
          for (int64_t row = top + 1; row < bottom; ++row) {
            folded = Fold::combine(folded, Fold::term(lanes, block.first + (row * block.step)));
          }
          if (is_all) return lanes.store(values + place, folded);
          add(TaskLanes<T>{place + lanes.first, lanes.count}, folded);
        });
      }
    }
  };

  TaskWalk<T> walk;
  StridedRef out;
  int64_t part_bytes;
  int64_t divisor;

  static PYNEEDLE_INLINE void accumulate(V& total, V& error, V term) {
    if constexpr (kRounds) {
      error += term;
      settle(total, error);
    } else {
      total = Fold::combine(total, term);
    }
  }

  /// Folds all but the last few rows of a narrow block, and leaves those in it.
  static PYNEEDLE_INLINE void add_joined(Totals& totals, RowBlock<T>& block, int64_t place) {
    const int64_t joined_rows = smaller(kStripLength / block.width, kMostJoinedRows);
    if (joined_rows < 2 || block.rows < 4 * joined_rows) return;
    const int64_t wide = joined_rows * block.width;
    const int64_t wide_rows = block.rows / joined_rows;
    Totals joined(wide);
    joined.add(RowBlock<T>{block.first, wide, wide_rows, wide}, 0);
    for_each_vector<T>(0, block.width, [&](TaskLanes<T> lanes) PYNEEDLE_INLINE_LAMBDA {
      V folded = lanes.load(joined.values);
#pragma nounroll
      for (int64_t at = block.width; at < wide; at += block.width) {
        folded = Fold::combine(folded, lanes.load(joined.values + at));
      }
      totals.add(TaskLanes<T>{place + lanes.first, lanes.count}, folded);
    });
    block.first += wide_rows * wide;
    block.rows %= joined_rows;
  }

  [[nodiscard]] PYNEEDLE_INLINE T along(int64_t output, int64_t begin, int64_t end) const {
    V total = Fold::kIdentity;
    V error = 0;
    walk.template along<4 * kStripLength>(output, begin, end,
                                          [&](const T* values, int64_t position, int64_t count)
                                              PYNEEDLE_INLINE_LAMBDA {
                                                const V folded = Fold::of_strip(values, count);
                                                if (position == begin) {
                                                  total = folded;
                                                } else {
                                                  accumulate(total, error, folded);
                                                }
                                              });
    return Fold::of_lanes(total);
  }

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    const TaskPlan& plan = walk.plan;
    const int64_t part = task / plan.blocks;
    const int64_t output = task % plan.blocks * plan.task_outputs;
    const int64_t count = smaller(plan.task_outputs, plan.outputs - output);
    const int64_t begin = part * plan.part_length;
    const int64_t end = smaller(begin + plan.part_length, plan.length);
    const bool is_one_block = begin < end && plan.length <= kBlockRows && plan.reduced.rank == 1;
    Totals totals(plan.across && !is_one_block ? count : 0);
    if (plan.across) {
      walk.across(output, count, begin, end,
                  [&](RowBlock<T> block, int64_t place, int64_t /*position*/)
                      PYNEEDLE_INLINE_LAMBDA {
                        if (block.step == block.width && block.rows > kBlockRows)
                          add_joined(totals, block, place);
                        totals.add(block, place, is_one_block);
                      });
    } else {
#pragma nounroll
      for (int64_t i = 0; i < count; ++i) totals.values[i] = along(output + i, begin, end);
    }
    if constexpr (std::is_floating_point_v<T>) {
#pragma nounroll
      for (int64_t i = 0; divisor != 1 && i < count; i += Fold::kLanes) {
        simd::store(totals.values + i,
                    simd::load(totals.values + i) / simd::from_count<T>(divisor));
      }
    }
    StridedRef own = out;
    own.data += part * part_bytes;
    own.scatter(output, count, totals.values);
  }
};

template <typename T, Reduction Op>
void submit_tasks(const Submission& submission) {
  const auto& settings = submission.params<Settings>();
  const TaskPlan& plan = settings.plan;
  const Array& out = submission.array(0);
  submission.for_each_task(plan.parts * plan.blocks,
                           ReduceTask<T, Op>{{plan, submission.array(1)},
                                             {out.data(), out.dtype(), plan.placed},
                                             plan.outputs * item_size(out.dtype()),
                                             settings.divisor});
}

void submit_reduce(const Submission& submission) {
  const DType computed =
      computed_on_tasks(submission.array(1).dtype(), submission.array(0).dtype());
  dispatch_number(computed, [&]<typename T>() {
    const Reduction op = submission.params<Settings>().op;
    if (op == Reduction::max) return submit_tasks<T, Reduction::max>(submission);
    if (op == Reduction::min) return submit_tasks<T, Reduction::min>(submission);
    if constexpr (std::is_floating_point_v<T>) {
      if (op == Reduction::sum_of_squares)
        return submit_tasks<T, Reduction::sum_of_squares>(submission);
    }
    submit_tasks<T, Reduction::sum>(submission);
  });
}

/// A slice has as many parts as the whole, of which some may be empty.
void adapt(Launch& slice, int64_t /*before*/) {
  Settings settings = slice.params.as<Settings>();
  const Array& array = slice.array(1);
  TaskPlan& plan = settings.plan;
  plan = {array, settings.axes, computed_on_tasks(array.dtype(), slice.array(0).dtype())};
  plan.parts = slice.array(0).extent(0);
  plan.part_length = round_up(ceil_div(plan.length, plan.parts), kBlockRows);
  slice.params = Params(settings);
}

using Kernels = ReduceKernels<submit_reduce, adapt>;

/// Short runs of reduced values waste most of each vector. Reducing an outer axis first takes them
/// as wide rows, and leaves little for the rest. Returns that axis, if there is one.
std::optional<int64_t> axis_to_take_first(const TaskPlan& plan, const Array& array,
                                          const Dims& axes) {
  constexpr int64_t kLongRun = 64;
  constexpr int64_t kLeastExtent = 16;
  if (plan.across || plan.reduced.rank == 1 ||
      plan.reduced.shape[plan.reduced.rank - 1] >= kLongRun ||
      array.size() <= TaskPlan::kPartElements) {
    return std::nullopt;
  }
  const Dims order = array.order();
  const int64_t outermost = *std::ranges::find_first_of(order, axes);
  return array.shape()[outermost] >= kLeastExtent ? std::optional(outermost) : std::nullopt;
}

}  // namespace

Array reduce_on_tasks(Reduction op, const Array& array, const Dims& axes, DType dtype,
                      int64_t divisor) {
  const TaskPlan plan(array, axes, computed_on_tasks(array.dtype(), dtype));
  if (const auto axis = axis_to_take_first(plan, array, axes)) {
    Dims shape = array.shape();
    shape[*axis] = 1;
    const Array rest = reduce_on_tasks(op, array, {*axis}, for_parts(dtype), 1);
    return reduce_on_tasks(for_parts(op), rest.as_strided(shape, dense_strides(shape), 0), axes,
                           dtype, divisor);
  }
  Array out = Array::empty(array.device(), {plan.parts, plan.outputs},
                           plan.parts == 1 ? dtype : for_parts(dtype));
  launch({.kernel = Kernels::choose(op, array, axes, plan.parts),
          .params = Params(Settings{plan, op, plan.parts == 1 ? divisor : 1, axes}),
          .operands = {writes(out), reads(array)}});
  return plan.parts == 1 ? out : reduce_on_tasks(for_parts(op), out, {0}, dtype, divisor);
}

}  // namespace pyneedle
