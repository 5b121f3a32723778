#pragma once

// The CPU schedule of reductions, and how it shares an array out among tasks.
// Results are flat, in the row-major order of the kept axes.

#include "kernels/reduce/record.hpp"
#include "kernels/reduce/reduce.hpp"

namespace pyneedle {

/// The most values that a task holds side by side: of one output, or one of each of its outputs.
inline constexpr int64_t kStripLength = 512;
/// The rows that are folded in registers, when vectors run across outputs.
inline constexpr int64_t kBlockRows = 8;

/// A task takes a block of outputs, and one part of the reduced axes. A long reduction leaves a
/// result for each part, and those are reduced in turn.
struct TaskPlan : PartedAxes {
  /// Shorter runs of memory are gathered into strips, as are other strides and dtypes.
  static constexpr int64_t kShortRun = 12;
  static constexpr int64_t kTaskElements = 32768;
  /// So many bytes still sum exactly in float32.
  static constexpr int64_t kPartElements = 65536;
  static constexpr int64_t kLeastPartRows = 256;

  /// Whether a vector runs across outputs. Otherwise it runs along the reduced axes.
  bool across;
  /// Whether vectors are loaded from the array itself.
  bool in_place;
  int64_t task_outputs = 1;
  int64_t blocks;
  int64_t part_length = kPartElements;
  int64_t parts;

  /// `computed` is the dtype of the arithmetic.
  TaskPlan(const Array& array, const Dims& axes, DType computed) : PartedAxes(array, axes) {
    const int64_t kept_run = run_in_memory(kept);
    const bool loads = array.dtype() == computed;
    // A short run of outputs pays for its partial vectors only if many rows follow.
    const bool loads_across = loads && kept_run > 1 && kept_run * length >= 4 * kShortRun;
    across = (outputs_are_inner && loads_across) ||
             (outputs >= kShortRun && (outputs_are_inner || length < kShortRun));
    in_place =
        across ? loads_across : loads && run_in_memory(reduced) >= smaller(length, kShortRun);
    if (across) {
      split_across(smaller(in_place ? kept_run : outputs, kStripLength),
                   array.device().info().compute_units);
    } else {
      split_along();
    }
    blocks = ceil_div(outputs, task_outputs);
    parts = larger(ceil_div(length, part_length), 1);
  }

 private:
  /// `width` outputs lie side by side.
  void split_across(int64_t width, int64_t workers) {
    part_length = larger(kPartElements / width / kLeastPartRows, 1) * kLeastPartRows;
    const int64_t runs = kTaskElements / larger(width * smaller(length, part_length), 1);
    task_outputs = width * std::clamp<int64_t>(runs, 1, kStripLength / width);
    // Parts cost a second pass, so there are few if the outputs alone keep every worker busy.
    const int64_t tasks = ceil_div(outputs, task_outputs);
    if (tasks % workers == 0 || tasks >= 4 * workers) part_length = kPartElements;
  }

  void split_along() {
    // Where the next output's runs follow in memory, a part of a few runs reads a few streams.
    const bool interleaves = in_place && reduced.rank > 1 && outputs * length > 4 * kPartElements &&
                             std::abs(kept.inner_stride()) < std::abs(reduced.strides[0]);
    if (interleaves) part_length = smaller(kBlockRows * run_in_memory(reduced), kPartElements);
    task_outputs = std::clamp<int64_t>(kTaskElements / std::clamp<int64_t>(length, 1, part_length),
                                       1, kStripLength);
  }

  static int64_t run_in_memory(const Indexer& indexer) {
    return indexer.inner_stride() == 1 ? indexer.shape[indexer.rank - 1] : 0;
  }
};

/// A floating result is divided by `divisor`.
Array reduce_on_tasks(Reduction op, const Array& array, const Dims& axes, DType dtype,
                      int64_t divisor);

Array arg_extreme_on_tasks(const Array& array, const Dims& axes, bool largest);

}  // namespace pyneedle
