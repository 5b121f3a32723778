#pragma once

#include <memory>
#include <optional>

#include "array/dtype.hpp"
#include "array/layout.hpp"
#include "runtime/buffer.hpp"

namespace pyneedle {

/// A strided view of a shared buffer. Strides and the offset count elements.
/// Every element of an Array lies inside its buffer.
class Array {
 public:
  /// No array: stands for an optional operand that is absent.
  Array() = default;

  /// Refuses a view that reaches outside `buffer`.
  Array(std::shared_ptr<Buffer> buffer, DType dtype, const Dims& shape, const Dims& strides,
        int64_t offset);

  /// Uninitialised, in row-major order.
  static Array empty(Device& device, const Dims& shape, DType dtype,
                     UsmKind kind = UsmKind::device);

  /// Uninitialised, with its axes in `order` in memory, outermost first.
  static Array empty_in_order(Device& device, const Dims& shape, DType dtype, const Dims& order,
                              UsmKind kind = UsmKind::device);

  /// Uninitialised, with this array's shape and memory order.
  [[nodiscard]] Array empty_like(DType dtype) const {
    return empty_in_order(device(), shape_, dtype, order());
  }

  explicit operator bool() const { return buffer_ != nullptr; }
  [[nodiscard]] const std::shared_ptr<Buffer>& buffer() const { return buffer_; }
  [[nodiscard]] Device& device() const { return buffer_->device(); }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] const Dims& strides() const { return strides_; }
  [[nodiscard]] int64_t offset() const { return offset_; }
  [[nodiscard]] int rank() const { return shape_.size(); }
  [[nodiscard]] int64_t size() const { return shape_.product(); }
  [[nodiscard]] Dims order() const { return memory_order(shape_, strides_); }

  /// Negative axes count from the end.
  [[nodiscard]] int64_t extent(int axis) const { return shape_[axis < 0 ? axis + rank() : axis]; }
  [[nodiscard]] int64_t stride(int axis) const { return strides_[axis < 0 ? axis + rank() : axis]; }

  /// Whether the elements lie without gaps, with the axes in `order`. Unit axes do not count.
  [[nodiscard]] bool is_dense(const Dims& order) const;
  [[nodiscard]] bool is_contiguous() const { return is_dense(Dims::iota(rank())); }

  /// Whether two indices may name one element, which makes a write through the view a race.
  [[nodiscard]] bool may_overlap_itself() const;

  /// The address of the first element. Valid only at submit time, and only on the device.
  [[nodiscard]] std::byte* data() const {
    return size() == 0 ? nullptr : buffer_->data() + (offset_ * item_size(dtype_));
  }

  [[nodiscard]] Array as_strided(const Dims& shape, const Dims& strides, int64_t offset) const {
    return {buffer_, dtype_, shape, strides, offset};
  }
  [[nodiscard]] Array permute(const Dims& axes) const;
  [[nodiscard]] Array swap_axes(int64_t a, int64_t b) const;
  [[nodiscard]] Array broadcast_to(const Dims& shape) const;

  /// `count` entries along `axis`, from `start` and `step` apart.
  [[nodiscard]] Array slice(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;

  /// The view with `shape`, in which one extent may be -1, or nothing if that needs a copy.
  [[nodiscard]] std::optional<Array> view_as(const Dims& shape) const;

 private:
  std::shared_ptr<Buffer> buffer_;
  DType dtype_ = DType::float32;
  Dims shape_;
  Dims strides_;
  int64_t offset_ = 0;
};

}  // namespace pyneedle
