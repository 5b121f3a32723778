#pragma once

#include "kernels/common/strided.hpp"

namespace pyneedle {

/// An array's axes, parted into those that are kept and those that are reduced. Both kinds are
/// walked in memory order.
struct PartedAxes {
  Indexer kept;
  Indexer reduced;
  /// From an output's number to its place in the result, which is row-major.
  Indexer placed;
  int64_t outputs;
  int64_t length;
  bool outputs_are_inner;

  PartedAxes(const Array& array, const Dims& axes) {
    Dims kept_axes;
    Dims reduced_axes;
    for (const int64_t axis : array.order()) {
      (std::ranges::count(axes, axis) > 0 ? reduced_axes : kept_axes).push_back(axis);
    }
    Dims result_shape = array.shape();
    for (const int64_t axis : axes) result_shape[static_cast<int>(axis)] = 1;
    kept = Indexer(array.shape().at(kept_axes), array.strides().at(kept_axes));
    reduced = Indexer(array.shape().at(reduced_axes), array.strides().at(reduced_axes));
    placed = Indexer(array.shape().at(kept_axes), dense_strides(result_shape).at(kept_axes));
    outputs = result_shape.product();
    length = array.shape().at(reduced_axes).product();
    outputs_are_inner =
        outputs > 1 && std::abs(kept.inner_stride()) < std::abs(reduced.inner_stride());
  }
};

}  // namespace pyneedle
