#pragma once

#include <functional>
#include <span>

#include "plan/program.hpp"

namespace pyneedle::plan {

/// An expression with its arrays, which all have one shape.
struct BoundExpression {
  Expression expression;
  /// An absent one stands for the results of the kernel that runs the expression.
  std::vector<Array> inputs;
  Array result;
  /// Absent unless the expression has one.
  Array second_result;

  /// That of an elementwise launch.
  static BoundExpression of(const Launch& record);

  /// The same work, with the elements in the shape and order of `view`, which is a dense or partial
  /// view of the result's buffer. The results must fill their buffers.
  [[nodiscard]] std::optional<BoundExpression> seen_as(const Array& view) const;

  /// The elementwise launch that does it.
  [[nodiscard]] Launch as_launch(const Kernel* kernel, DType compute) const;

  [[nodiscard]] bool reads_from(const Array& array) const;
};

/// Whether a buffer must still be stored once two launches are one.
using IsNeeded = std::function<bool(const Buffer*)>;

/// One expression with the results of `first` and then `second`, bit for bit: a value that passes
/// from one to the other is rounded as it would have been in memory. Nothing, if that is too much
/// for one launch, or if the second reads such a value in another order.
std::optional<BoundExpression> fuse(const BoundExpression& first, const BoundExpression& second,
                                    DType compute, const IsNeeded& is_needed);

}  // namespace pyneedle::plan
