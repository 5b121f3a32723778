#include "kernels/join/join.hpp"

#include "array/promotion.hpp"
#include "kernels/common/axis_split.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/join/kernels.hpp"

namespace pyneedle {
namespace {

void submit_join(const Submission& submission) {
  if (submission.on_gpu_schedule()) return join::submit_on_gpu(submission);
  join::submit_on_cpu(submission);
}

const Kernel kJoin{"join", submit_join};

DType promoted_dtype(std::span<const Array> parts) {
  if (parts.empty()) fail("joining needs at least one tensor");
  DType dtype = parts.front().dtype();
  for (const Array& part : parts) {
    if (part.dtype() != dtype) dtype = promote(dtype, part.dtype(), part.device());
  }
  return dtype;
}

/// `part` as a matrix whose rows are runs of memory, if its strides allow that.
std::optional<Array> as_rows(const Array& part, const Dims& order, int64_t rows, int64_t width) {
  if (part.is_dense(order)) return part.as_strided({rows, width}, {width, 1}, part.offset());
  std::optional<Array> matrix = part.permute(order).view_as({rows, width});
  if (matrix && width > 1 && matrix->stride(1) != 1) return std::nullopt;
  return matrix;
}

/// Lays `parts`, with their axes in `order`, side by side in the `rows` rows of the dense `whole`.
/// Neighbours share a launch, but one that must be converted or transposed has its own.
void copy_parts(const Array& whole, int64_t rows, std::span<const Array> parts, const Dims& order) {
  if (whole.size() == 0) return;
  const int64_t columns = whole.size() / rows;
  const Array matrix = whole.as_strided({rows, columns}, {columns, 1}, 0);
  std::vector<Operand> operands(1);
  operands.reserve(parts.size() + 1);
  int64_t first = 0;
  int64_t end = 0;
  const auto launch_gathered = [&] {
    if (end == first) return;
    operands.front() = writes(matrix.slice(1, first, end - first));
    launch({.kernel = &kJoin, .operands = std::exchange(operands, std::vector<Operand>(1))});
  };
  for (const Array& part : parts) {
    const int64_t width = part.size() / rows;
    if (width == 0) continue;
    std::optional<Array> plain = as_rows(part, order, rows, width);
    if (plain && part.dtype() == whole.dtype()) {
      operands.push_back(reads(std::move(*plain)));
    } else {
      launch_gathered();
      const Array source = part.permute(order);
      assign(reshape(matrix.slice(1, end, width), source.shape()), source);
      first = end + width;
    }
    end += width;
  }
  launch_gathered();
}

}  // namespace

Array concatenate(std::span<const Array> parts, int64_t axis) {
  const DType dtype = promoted_dtype(parts);
  Dims shape = parts.front().shape();
  const int along = normalize_axis(axis, shape.size());
  const Array* largest = &parts.front();
  int64_t length = 0;
  for (const Array& part : parts) {
    if (part.rank() == shape.size()) shape[along] = part.extent(along);
    if (part.shape() != shape) {
      fail("cannot join shape ", part.shape(), ", of tensor ", &part - parts.data(), ", to ",
           parts.front().shape(), " along axis ", along);
    }
    length = checked_size({length + shape[along]});
    if (shape[along] > largest->extent(along)) largest = &part;
  }
  shape[along] = length;
  const AxisSplit split(*largest, along);
  Array whole = Array::empty_in_order(parts.front().device(), shape, dtype, split.order);
  copy_parts(whole, split.fold(shape)[0], parts, split.order);
  return whole;
}

Array stack(std::span<const Array> parts, int64_t axis) {
  const DType dtype = promoted_dtype(parts);
  const Dims& each = parts.front().shape();
  const int along = normalize_axis(axis, each.size() + 1);
  for (const Array& part : parts) {
    if (part.shape() == each) continue;
    fail("cannot stack shape ", part.shape(), ", of tensor ", &part - parts.data(), ", on ", each);
  }
  Dims shape = each.first(along);
  shape.push_back(std::ssize(parts));
  for (int i = along; i < each.size(); ++i) shape.push_back(each[i]);
  Array whole = Array::empty(parts.front().device(), shape, dtype);
  copy_parts(whole, each.first(along).product(), parts, Dims::iota(each.size()));
  return whole;
}

}  // namespace pyneedle
