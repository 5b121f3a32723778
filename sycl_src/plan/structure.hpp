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
  /// In a plan: whether the offset differs between calls, so that a replay takes its own call's.
  bool slides = false;

  static Use of(const Operand& operand, std::size_t slot) {
    const Array& array = operand.array;
    return {slot, operand.access, array.dtype(), array.shape(), array.strides(), array.offset()};
  }

  /// The operand, in a slot that starts at element `start` of `buffer`.
  [[nodiscard]] Operand on(std::shared_ptr<Buffer> buffer, int64_t start) const {
    return {{std::move(buffer), dtype, shape, strides, start + offset}, access};
  }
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
};

/// All that the planner is told of a call. So one plan serves every call that matches it.
struct Structure {
  std::vector<Slot> slots;
  std::vector<Step> steps;
  /// Whether a written input shares memory with another, as two imports of one array do.
  bool has_aliases = false;
};

enum class Match : std::uint8_t { none, but_for_offsets, whole };

/// Whether a plan that was made for the first structure serves a call of the second.
Match match(const Structure& planned, const Structure& called);

/// `called`, in which the offsets slide that differ from those of `planned`, or that slide there.
Structure with_sliding_offsets(const Structure& planned, Structure called);

}  // namespace pyneedle::plan
