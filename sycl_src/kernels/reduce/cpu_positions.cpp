// The CPU schedule of argmax and argmin. A task takes the whole axis, so there are no parts.

#include "kernels/common/dispatch.hpp"
#include "kernels/reduce/cpu_walk.hpp"

namespace pyneedle {
namespace {

struct Settings {
  TaskPlan plan;
  bool largest;
};

template <typename T, Reduction Op>
struct PositionTask {
  using Fold = Folding<T, Op>;
  using V = simd::Vec<T>;
  using Index = std::conditional_t<sizeof(T) == 4, std::int32_t, int64_t>;
  using Indices = simd::Vec<Index, simd::kLanes<T>>;
  static constexpr bool kLargest = Op == Reduction::max;

  TaskWalk<T> walk;
  StridedRef out;

  /// Finds the first strip that holds the extreme, and searches only that one.
  [[nodiscard]] PYNEEDLE_INLINE int64_t along(int64_t output) const {
    const int64_t length = walk.plan.length;
    T best = Fold::kIdentity;
    int64_t found = 0;
    walk.along(output, 0, length,
               [&](const T* values, int64_t position, int64_t count) PYNEEDLE_INLINE_LAMBDA {
                 const T extreme = Fold::of_lanes(Fold::of_strip(values, count));
                 found = displaces(extreme, best, kLargest) ? position : found;
                 best = Fold::combine(best, extreme);
               });
    walk.along(output, found, smaller(found + kStripLength, length),
               [&](const T* values, int64_t position, int64_t count) PYNEEDLE_INLINE_LAMBDA {
                 V first = T(kStripLength);
                 for_each_vector<T>(0, count, [&](TaskLanes<T> lanes) PYNEEDLE_INLINE_LAMBDA {
                   const V value = lanes.load(values);
                   const V place =
                       simd::lane_numbers<T>() + T(static_cast<std::int32_t>(lanes.first));
                   first = (value == V(best) || value != value) && place < first ? place : first;
                 });
                 const T least = simd::fold<T, Fold::kLanes>(
                     first, [](auto a, auto b) { return a < b ? a : b; });
                 found = position + static_cast<std::int32_t>(least);
               });
    return found;
  }

  PYNEEDLE_INLINE void across(int64_t output, int64_t count, int64_t* positions) const {
    alignas(64) T bests[kStripLength];
    Fold::clear(bests, count);
    Folding<int64_t, Reduction::sum>::clear(positions, count);
    walk.across(
        output, count, 0, walk.plan.length,
        [&](const RowBlock<T>& block, int64_t place, int64_t position) PYNEEDLE_INLINE_LAMBDA {
#pragma nounroll
          for (int64_t top = 0; top < block.rows; top += 2 * kBlockRows) {
            const auto rows = static_cast<Index>(smaller(2 * kBlockRows, block.rows - top));
            for_each_vector<T>(0, block.width, [&](TaskLanes<T> lanes) PYNEEDLE_INLINE_LAMBDA {
              V best = lanes.load(bests + place);
              Indices winner = -1;
#pragma nounroll
              for (Index row = 0; row < rows; ++row) {
                const V value = lanes.load(block.first + ((top + row) * block.step));
                const auto wins = displaces(value, best, kLargest);
                best = wins ? value : best;
                winner = wins ? Indices(row) : winner;
              }
              lanes.store(bests + place, best);
              const auto wide = simd::convert<int64_t>(winner);
              lanes.store(positions + place,
                          wide < 0 ? lanes.load(positions + place) : wide + (position + top));
            });
          }
        });
  }

  PYNEEDLE_INLINE void operator()(int64_t task) const {
    const TaskPlan& plan = walk.plan;
    const int64_t output = task * plan.task_outputs;
    const int64_t count = smaller(plan.task_outputs, plan.outputs - output);
    alignas(64) int64_t positions[kStripLength];
    if (plan.across) {
      across(output, count, positions);
    } else {
#pragma nounroll
      for (int64_t i = 0; i < count; ++i) positions[i] = along(output + i);
    }
    out.scatter(output, count, positions);
  }
};

DType computed_for(const Array& array) { return computed_on_tasks(array.dtype(), array.dtype()); }

void submit_arg_extreme(const Submission& submission) {
  const auto& settings = submission.params<Settings>();
  const TaskPlan& plan = settings.plan;
  const Array& input = submission.array(1);
  const StridedRef out{submission.array(0).data(), DType::int64, plan.placed};
  dispatch_number(computed_for(input), [&]<typename T>() {
    if (settings.largest) {
      submission.for_each_task(plan.blocks, PositionTask<T, Reduction::max>{{plan, input}, out});
    } else {
      submission.for_each_task(plan.blocks, PositionTask<T, Reduction::min>{{plan, input}, out});
    }
  });
}

const Kernel kArgExtreme{"arg_extreme", submit_arg_extreme};

}  // namespace

Array arg_extreme_on_tasks(const Array& array, const Dims& axes, bool largest) {
  const TaskPlan plan(array, axes, computed_for(array));
  Array out = Array::empty(array.device(), {plan.outputs}, DType::int64);
  launch({.kernel = &kArgExtreme,
          .params = Params(Settings{plan, largest}),
          .operands = {writes(out), reads(array)}});
  return out;
}

}  // namespace pyneedle
