#pragma once

#include "array/array.hpp"

namespace pyneedle {

/// Shows arrays of any rank to a kernel that works along one axis as (outer, length, inner): the
/// axes that lie outside that axis in memory, the axis itself, and those that lie inside it.
struct AxisSplit {
  Dims order;
  /// The axis's place in `order`.
  int place;

  /// In the memory order of `array`.
  AxisSplit(const Array& array, int axis)
      : order(array.order()),
        place(static_cast<int>(std::ranges::find(order, axis) - order.begin())) {}

  [[nodiscard]] Dims fold(const Dims& shape) const {
    Dims folded{1, shape[order[place]], 1};
    for (int i = 0; i < order.size(); ++i) {
      if (i != place) folded[i < place ? 0 : 2] *= shape[order[i]];
    }
    return folded;
  }

  /// `array` must be dense in `order`.
  [[nodiscard]] Array view(const Array& array) const {
    const Dims shape = fold(array.shape());
    return array.as_strided(shape, dense_strides(shape), array.offset());
  }
};

}  // namespace pyneedle
