#pragma once

// How both schedules issue a reduction on slices. Its operands, a result of (parts, outputs) and
// the input, do not show which axes are reduced. So each kind that can be sliced is a Kernel of its
// own.

#include "kernels/elementwise/record.hpp"
#include "kernels/reduce/reduce.hpp"
#include "launch/slicing.hpp"

namespace pyneedle {

template <void (*Submit)(const Submission&), void (*Adapt)(Launch&, int64_t)>
class ReduceKernels {
 public:
  static const Kernel* choose(Reduction op, const Array& array, const Dims& axes, int64_t parts) {
    // Whether a kept axis follows a reduced one, and the other way round.
    bool keeps_inner = false;
    bool keeps_outer = false;
    for (int kept = 0; kept < array.rank(); ++kept) {
      if (array.extent(kept) == 1 || std::ranges::count(axes, kept) > 0) continue;
      for (const int64_t axis : axes) {
        if (array.shape()[axis] > 1) (axis < kept ? keeps_inner : keeps_outer) = true;
      }
    }
    if (keeps_outer) return keeps_inner || parts > 1 ? &kOther : &kOfEachRow;
    return op == Reduction::max || op == Reduction::min ? &kOther : &kOverRows;
  }

 private:
  static Cuts outputs_cut(const Launch& record) {
    const int64_t outputs = record.array(0).extent(1);
    const auto axis = first_long_axis(record.array(1), record.array(1).rank());
    return axis && outputs > 1 ? Cuts{Cut(record, {{0, 1}, {1, *axis}}, outputs)} : Cuts();
  }

  static Cuts terms_cut(const Launch& record) {
    const int64_t terms = record.array(1).size() / record.array(0).extent(1);
    const auto axis = first_long_axis(record.array(1), record.array(1).rank());
    return axis && terms > 1 ? Cuts{Cut(record, {{0, Cut::kSummed}, {1, *axis}}, terms)} : Cuts();
  }

  static constexpr Slicing kOutputs{.cuts = outputs_cut, .adapt = Adapt};
  static constexpr Slicing kTerms{
      .cuts = terms_cut, .adapt = Adapt, .elementwise = &kElementwise, .updates_sums = false};
  static constexpr Kernel kOther{"reduce", Submit};
  static constexpr Kernel kOfEachRow{.name = "reduce", .submit = Submit, .slicing = &kOutputs};
  static constexpr Kernel kOverRows{.name = "reduce", .submit = Submit, .slicing = &kTerms};
};

}  // namespace pyneedle
