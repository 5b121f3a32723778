#include "array/layout.hpp"

#include <cstdlib>

namespace pyneedle {

int64_t checked_size(const Dims& shape) {
  constexpr int64_t kMaxElements = int64_t{1} << 56;
  // Zeros are passed over, so that the strides of an empty array cannot overflow either.
  int64_t spanned = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) fail("shape ", shape, " has a negative extent");
    if (__builtin_mul_overflow(spanned, larger(extent, 1), &spanned) || spanned > kMaxElements) {
      fail("shape ", shape, " is too large: a tensor can have at most 2**56 elements");
    }
  }
  return shape.product();
}

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail<IndexError>("axis ", axis, " is out of range for a tensor with ", rank, " axes");
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims normalize_axes(const Dims& axes, int rank) {
  Dims result;
  for (const int64_t given : axes) {
    const int axis = normalize_axis(given, rank);
    if (std::ranges::count(result, axis) > 0) fail("axes ", axes, " name axis ", axis, " twice");
    result.push_back(axis);
  }
  return result;
}

Dims inverse(const Dims& order) {
  Dims result = order;
  for (int i = 0; i < order.size(); ++i) result[order[i]] = i;
  return result;
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  Dims result = a.size() < b.size() ? b : a;
  const Dims& shorter = a.size() < b.size() ? a : b;
  for (int i = 0; i < shorter.size(); ++i) {
    int64_t& extent = result[i + result.size() - shorter.size()];
    if (extent == 1) extent = shorter[i];
    if (shorter[i] != 1 && shorter[i] != extent) {
      fail("shapes ", a, " and ", b, " cannot be broadcast together");
    }
  }
  return result;
}

Dims dense_strides(const Dims& shape, const Dims& order) {
  Dims strides = shape;
  int64_t step = 1;
  for (int i = order.size() - 1; i >= 0; --i) {
    strides[order[i]] = step;
    step *= larger(shape[order[i]], 1);
  }
  return strides;
}

std::optional<Reach> checked_reach(const Dims& shape, const Dims& strides) {
  Reach reach;
  for (int axis = 0; axis < shape.size(); ++axis) {
    int64_t& end = strides[axis] < 0 ? reach.first : reach.last;
    int64_t along = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &along)) return std::nullopt;
    if (__builtin_add_overflow(end, along, &end)) return std::nullopt;
  }
  return reach;
}

Dims memory_order(const Dims& shape, const Dims& strides) {
  Dims places;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != 0) places.push_back(axis);
  }
  Dims sorted = places;
  std::ranges::sort(sorted, {},
                    [&](int64_t axis) { return std::pair(-std::abs(strides[axis]), axis); });
  Dims order = Dims::iota(shape.size());
  for (int i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

void collapse(Dims& shape, std::span<Dims> strides) {
  int rank = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int64_t extent = shape[axis];
    if (extent == 1) continue;
    const bool merges = rank > 0 && std::ranges::all_of(strides, [&](const Dims& steps) {
                          return steps[rank - 1] == steps[axis] * extent;
                        });
    if (!merges) ++rank;
    shape[rank - 1] = merges ? shape[rank - 1] * extent : extent;
    for (Dims& steps : strides) steps[rank - 1] = steps[axis];
  }
  shape = rank > 0 ? shape.first(rank) : Dims{1};
  for (Dims& steps : strides) steps = rank > 0 ? steps.first(rank) : Dims{1};
}

}  // namespace pyneedle
