#include "array/array.hpp"

#include <cstdlib>

namespace pyneedle {
namespace {

bool lies_within(int64_t elements, const Dims& shape, const Dims& strides, int64_t offset) {
  const std::optional<Reach> reach = checked_reach(shape, strides);
  return reach && offset >= 0 && reach->first >= -offset && reach->last < elements - offset;
}

Dims infer_extent(const Dims& wanted, const Dims& from) {
  Dims shape = wanted;
  int64_t* unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) {
    *unknown = 1;
    const int64_t rest = checked_size(shape);
    if (rest == 0) fail("cannot infer the -1 in ", wanted, " for a tensor of shape ", from);
    *unknown = from.product() / rest;
  }
  if (checked_size(shape) != from.product()) {
    fail("cannot reshape ", from, ", which has ", from.product(), " elements, to ", wanted);
  }
  return shape;
}

Label label_for(const Dims& shape, DType dtype) {
  static_assert(Label::kMaxRank == kMaxRank);
  Label label{.rank = static_cast<std::uint8_t>(shape.size()), .dtype = name_of(dtype)};
  std::ranges::copy(shape, label.extents.begin());
  return label;
}

}  // namespace

Array::Array(std::shared_ptr<Buffer> buffer, DType dtype, const Dims& shape, const Dims& strides,
             int64_t offset)
    : buffer_(std::move(buffer)), dtype_(dtype), shape_(shape), strides_(strides), offset_(offset) {
  if (shape.size() != strides.size()) fail("shape ", shape, " does not match strides ", strides);
  const int64_t elements = static_cast<int64_t>(buffer_->bytes()) / item_size(dtype);
  if (checked_size(shape) == 0) {
    // No element constrains these, so they could be large enough to overflow later.
    strides_ = dense_strides(shape);
    offset_ = 0;
  } else if (!lies_within(elements, shape, strides, offset)) {
    fail("a view with shape ", shape, ", strides ", strides, " and offset ", offset,
         " reaches outside its buffer of ", elements, " elements");
  }
}

Array Array::empty(Device& device, const Dims& shape, DType dtype, UsmKind kind) {
  return empty_in_order(device, shape, dtype, Dims::iota(shape.size()), kind);
}

Array Array::empty_in_order(Device& device, const Dims& shape, DType dtype, const Dims& order,
                            UsmKind kind) {
  if (dtype == DType::float64 && !device.info().has_float64) {
    fail<DTypeError>(device.info().id(), " (", device.info().name, ") has no float64: use float32");
  }
  const auto bytes = static_cast<std::size_t>(checked_size(shape) * item_size(dtype));
  return {make_buffer(device, bytes, kind, label_for(shape, dtype)), dtype, shape,
          dense_strides(shape, order), 0};
}

bool Array::is_dense(const Dims& order) const {
  int64_t step = 1;
  for (int i = rank() - 1; i >= 0; --i) {
    const int64_t extent = shape_[order[i]];
    if (extent != 1 && strides_[order[i]] != step) return size() == 0;
    step *= extent;
  }
  return true;
}

bool Array::may_overlap_itself() const {
  const Dims axes = order();
  int64_t reach = 0;
  for (int i = rank() - 1; i >= 0; --i) {
    if (shape_[axes[i]] <= 1) continue;
    const int64_t step = std::abs(strides_[axes[i]]);
    if (step <= reach) return true;
    reach += (shape_[axes[i]] - 1) * step;
  }
  return false;
}

Array Array::permute(const Dims& axes) const {
  if (axes.size() != rank()) fail("axes ", axes, " are no permutation for shape ", shape_);
  const Dims order = normalize_axes(axes, rank());
  return as_strided(shape_.at(order), strides_.at(order), offset_);
}

Array Array::swap_axes(int64_t a, int64_t b) const {
  Dims axes = Dims::iota(rank());
  std::swap(axes[normalize_axis(a, rank())], axes[normalize_axis(b, rank())]);
  return permute(axes);
}

Array Array::broadcast_to(const Dims& shape) const {
  if (shape == shape_) return *this;
  const int added = shape.size() - rank();
  Dims strides = Dims::filled(shape.size(), 0);
  for (int axis = 0; axis < rank(); ++axis) {
    if (added < 0 || (shape_[axis] != 1 && shape_[axis] != shape[axis + added])) {
      fail("cannot broadcast shape ", shape_, " to ", shape);
    }
    if (shape_[axis] != 1) strides[axis + added] = strides_[axis];
  }
  return as_strided(shape, strides, offset_);
}

Array Array::slice(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  const int along = normalize_axis(axis, rank());
  if (count < 0 || (count > 0 && !lies_within(shape_[along], {count}, {step}, start))) {
    fail<IndexError>(count, " entries from ", start, " in steps of ", step, " do not fit axis ",
                     along, " of shape ", shape_);
  }
  Dims shape = shape_;
  Dims strides = strides_;
  shape[along] = count;
  if (count > 1) strides[along] *= step;
  return as_strided(shape, strides, offset_ + (count > 0 ? start * strides_[along] : 0));
}

std::optional<Array> Array::view_as(const Dims& wanted) const {
  const Dims shape = infer_extent(wanted, shape_);
  if (is_contiguous()) return as_strided(shape, dense_strides(shape), offset_);

  // The view exists if the new axes divide up each evenly strided run of the old ones.
  Dims runs = shape_;
  Dims run_strides = strides_;
  collapse(runs, {&run_strides, 1});
  Dims strides = shape;
  int run = runs.size() - 1;
  int64_t covered = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (covered == runs[run] && run > 0) {
      --run;
      covered = 1;
    }
    strides[axis] = run_strides[run] * covered;
    covered *= shape[axis];
    if (runs[run] % covered != 0) return std::nullopt;
  }
  return as_strided(shape, strides, offset_);
}

}  // namespace pyneedle
