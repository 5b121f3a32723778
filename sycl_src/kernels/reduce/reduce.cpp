#include "kernels/reduce/reduce.hpp"

#include "array/promotion.hpp"
#include "kernels/common/dispatch.hpp"
#include "kernels/common/result_dtype.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/reduce/cpu.hpp"
#include "kernels/reduce/gpu.hpp"

namespace pyneedle {
namespace {

bool has_teams(const Array& array) { return array.device().info().schedule == Schedule::gpu; }

Dims reduced_shape(const Dims& shape, const Dims& axes, bool keep_axes) {
  Dims result;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    if (!is_reduced || keep_axes) result.push_back(is_reduced ? 1 : shape[axis]);
  }
  return result;
}

void require_values(const Array& array, const Dims& axes) {
  if (array.shape().at(axes).product() == 0) {
    fail("axes ", axes, " of shape ", array.shape(), " are empty, so they have no max or min");
  }
}

}  // namespace

Array reduce(Reduction op, const Array& array, const Dims& axes, bool keep_axes,
             std::optional<DType> dtype) {
  const Dims reduced = normalize_axes(axes, array.rank());
  DType usual = array.dtype();
  if (op == Reduction::max || op == Reduction::min) {
    require_values(array, reduced);
  } else if (op == Reduction::sum_of_squares) {
    usual = stored_float_dtype("a sum of squares", {&array});
  } else if (!is_floating(usual)) {
    usual = op == Reduction::mean ? float_for_integers(array.device()) : DType::int64;
  }
  const int64_t divisor = op == Reduction::mean ? array.shape().at(reduced).product() : 1;
  const Dims shape = reduced_shape(array.shape(), reduced, keep_axes);
  const auto in_passes = has_teams(array) ? reduce_on_teams : reduce_on_tasks;
  return in_passes(op, array, reduced, result_dtype("a reduction", usual, dtype), divisor)
      .as_strided(shape, dense_strides(shape), 0);
}

Array sum_to(const Array& array, const Dims& shape, std::optional<DType> dtype) {
  if (broadcast_shapes(shape, array.shape()) != array.shape()) {
    fail("cannot sum shape ", array.shape(), " to ", shape);
  }
  const int added = array.rank() - shape.size();
  Dims axes;
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (axis < added || shape[axis - added] != array.extent(axis)) axes.push_back(axis);
  }
  if (axes.empty()) return as_dtype(array, dtype.value_or(array.dtype()));
  return reduce(Reduction::sum, array, axes, false, dtype)
      .as_strided(shape, dense_strides(shape), 0);
}

Array arg_extreme(const Array& array, int64_t axis, bool largest) {
  const Dims axes{normalize_axis(axis, array.rank())};
  require_values(array, axes);
  const Dims shape = reduced_shape(array.shape(), axes, false);
  const auto find = has_teams(array) ? arg_extreme_on_teams : arg_extreme_on_tasks;
  return find(array, axes, largest).as_strided(shape, dense_strides(shape), 0);
}

}  // namespace pyneedle
