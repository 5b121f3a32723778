#pragma once

#include <optional>

#include "launch/expression.hpp"
#include "launch/launch.hpp"

namespace pyneedle::plan {

enum class Role : std::uint8_t {
  input,      ///< it existed before the call
  result,     ///< the call makes it, and something other than a kernel will see it
  temporary,  ///< only kernels see it, so it may be moved, shared or left out
};

/// Where a buffer goes. An input's slot spans only the elements that the call reaches.
struct Slot {
  Role role;
  Device* device;
  UsmKind kind;
  std::size_t bytes;
  bool is_written = false;

  bool operator==(const Slot&) const = default;
};

/// An operand without its buffer.
struct Use {
  static constexpr std::size_t kAbsent = SIZE_MAX;

  std::size_t slot = kAbsent;
  Access access = Access::read;
  DType dtype = DType::float32;
  Dims shape;
  Dims strides;
  int64_t offset = 0;

  static Use of(const Operand& operand, std::size_t slot) {
    const Array& array = operand.array;
    return {slot, operand.access, array.dtype(), array.shape(), array.strides(), array.offset()};
  }

  /// The operand, in a slot that starts at element `start` of `buffer`.
  [[nodiscard]] Operand on(std::shared_ptr<Buffer> buffer, int64_t start) const {
    return {{std::move(buffer), dtype, shape, strides, start + offset}, access};
  }

  bool operator==(const Use&) const = default;
};

/// A launch without its buffers and numbers.
struct Step {
  const Kernel* kernel;
  /// The position of the call's record that has its params.
  std::size_t source;
  std::vector<Use> uses;
  Epilogue epilogue;
  Scratch scratch;
  bool repeatable;
  /// For an elementwise kernel. In place of each constant stands its position among the call's.
  std::optional<ElementwiseParams> elementwise;

  bool operator==(const Step&) const = default;
};

/// All that the planner is told of a call. So one plan serves every call of equal structure.
struct Structure {
  std::vector<Slot> slots;
  std::vector<Step> steps;
  /// Whether a written input shares memory with another, as two imports of one array do.
  bool has_aliases = false;

  bool operator==(const Structure&) const = default;
};

}  // namespace pyneedle::plan
