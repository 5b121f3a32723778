#pragma once

// How a kernel whose rows are independent is issued on a slice of them.

#include <array>
#include <optional>

#include "launch/launch.hpp"

namespace pyneedle {

/// One way to part a launch into slices, which may run in any order. A row is the least that a
/// slice can take: a row of a matrix, an image, or a sequence.
class Cut {
 public:
  /// Each slice reads all of the operand.
  static constexpr int kWhole = -1;
  /// The operand is the sum of what the slices give, as a weight's gradient is.
  static constexpr int kSummed = -2;

  struct Share {
    int operand;
    /// The axis along which the operand is parted, or kSummed.
    int axis;
  };

  /// Operands that are absent or not named are kWhole. `finest_rows` counts the rows that further
  /// cuts of the slices would reach, such as the tokens of all sequences.
  Cut(const Launch& record, std::initializer_list<Share> shares, int64_t finest_rows = 0);

  void add(const Launch& record, Share share);
  /// Joins neighbouring rows, until their number divides `count`.
  void coarsen(int64_t count);

  [[nodiscard]] int axis_of(std::size_t operand) const { return axes_.at(operand); }
  /// It divides the extent of each axis that is parted.
  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] int64_t finest_rows() const { return std::max(rows_, finest_rows_); }

 private:
  static constexpr std::size_t kMaxOperands = 12;

  std::array<std::int16_t, kMaxOperands> axes_{};
  int64_t rows_ = 0;
  int64_t finest_rows_;
};

using Cuts = std::vector<Cut>;

/// A slice is the whole's record with views for operands. The first slice writes each summed
/// operand, and the later ones update it. A 16-bit one is replaced with float32. As with Kernel,
/// only `adapt` may read `params`.
struct Slicing {
  /// It is not asked about a launch that has a chain, or an empty operand.
  Cuts (*cuts)(const Launch&);
  /// Turns the whole's params into the slice's, just before it is submitted. `before` counts the
  /// elements of operand 0 that earlier slices have. Null if the params hold no size.
  void (*adapt)(Launch& slice, int64_t before) = nullptr;
  /// Null if the whole's scratch serves any slice.
  Scratch (*scratch)(const Launch& slice) = nullptr;
  /// The elementwise kernel, if the planner may have to round a sum to 16 bits, or add sums up.
  const Kernel* elementwise = nullptr;
  /// Otherwise each slice writes a sum of its own, and the planner adds those up.
  bool updates_sums = true;
};

/// The first of an array's `count` leading axes that has several entries.
std::optional<int> first_long_axis(const Array& array, int count);

/// For `adapt`: whether a summed operand has the earlier slices' sum.
inline bool holds_earlier_slices(const Launch& slice, int operand) {
  return slice.operands[operand].access == Access::update;
}

/// For `adapt`: has a product add its result to that of the earlier slices, if there are any.
inline void add_to_earlier_slices(Launch& slice) {
  if (holds_earlier_slices(slice, 0)) slice.epilogue = {.addend = 0};
}

}  // namespace pyneedle
