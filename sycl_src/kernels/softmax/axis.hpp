#pragma once

// How softmax and cross-entropy see an array as rows along one of its axes.

#include "kernels/common/activations.hpp"
#include "kernels/common/rows.hpp"
#include "kernels/softmax/bundles.hpp"

namespace pyneedle {

/// The logarithm of a row value, which is a scalar or a vector.
template <typename Value>
PYNEEDLE_INLINE Value log_of(Value value) {
  if constexpr (std::is_floating_point_v<Value>) {
    return sycl::log(value);
  } else {
    return simd::map([](auto lanes) { return sycl::log(lanes); }, value);
  }
}

/// A dense array of `rows` rows, whose columns lie `step` apart.
struct AxisLayout {
  /// With fewer rows side by side, a copy that moves the axis costs less than the empty lanes.
  static constexpr int64_t kLeastStep = 4;

  int64_t rows;
  int64_t columns;
  int64_t step;

  /// Takes the memory order that would need no copy, and leaves the one that operands must have.
  /// Only the CPU schedule can do without moving the axis innermost.
  static AxisLayout choose(const Array& array, int axis, Dims& order) {
    Dims others = array.shape();
    others[axis] = 1;
    const int64_t step = dense_strides(array.shape(), order)[axis];
    const bool stays = array.device().info().schedule == Schedule::cpu && array.size() > 0 &&
                       step >= kLeastStep && array.is_dense(order);
    if (!stays) order = with_innermost(order, axis);
    return {others.product(), array.extent(axis), stays ? step : 1};
  }

  [[nodiscard]] RowSplit as_rows() const { return {rows, columns}; }
  [[nodiscard]] BundleSplit as_bundles() const { return {rows / step, columns, step}; }
};

/// Queues `body(row)` for every row, or for every bundle of rows.
template <typename Storage, typename Body>
void submit_along(const Submission& submission, const AxisLayout& layout, const Body& body) {
  using T = typename Storage::Real;
  if (layout.step == 1)
    return submit_rows<T, kOnTeams<Storage>>(submission, layout.as_rows(), body);
  const BundleSplit split = layout.as_bundles();
  submission.for_each_task(split.tasks(), [=](int64_t task) { split.run<T>(task, body); });
}

}  // namespace pyneedle
