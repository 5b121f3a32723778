#include "plan/bound_expression.hpp"
#include "plan/neighbours.hpp"
#include "plan/pairs.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::plan {
namespace {

/// The dtype of the arithmetic, if both are elementwise and agree on it.
std::optional<DType> common_compute(const Launch& first, const Launch& second) {
  const ElementwiseParams* a = elementwise_of(first);
  const ElementwiseParams* b = elementwise_of(second);
  if (a == nullptr || b == nullptr || a->compute != b->compute) return std::nullopt;
  return a->compute;
}

/// Whether a result could overwrite an element of an input before it is read.
bool overwrites_input(const BoundExpression& fused) {
  const auto is_other_view = [&](const Array& input) {
    return input.buffer() == fused.result.buffer() && !same_view(input, fused.result);
  };
  return std::ranges::any_of(fused.inputs, is_other_view) || fused.reads_from(fused.second_result);
}

std::optional<Launch> merge(const Launch& writer, const Launch& reader, const Array& link) {
  const std::optional<DType> compute = common_compute(writer, reader);
  if (!compute) return std::nullopt;
  const BoundExpression second = BoundExpression::of(reader);
  const auto first = BoundExpression::of(writer).seen_as(
      *std::ranges::find(second.inputs, link.buffer(), &Array::buffer));
  const int64_t size = second.result.size();
  // Under a broadcast, the writer's work would be repeated. Only a constant is worth that.
  if (!first || size == 0 || (size > link.size() && !first->inputs.empty())) return std::nullopt;
  const auto merged = fuse(*first, second, *compute, [](const Buffer*) { return false; });
  if (!merged || overwrites_input(*merged)) return std::nullopt;
  return merged->as_launch(reader.kernel, *compute);
}

/// Whether joining the two saves a pass over an array, rather than over a broadcast row.
bool share_a_pass(const BoundExpression& first, const BoundExpression& second) {
  const auto is_shared = [&](const Array& array) {
    return array && array.is_dense(array.order()) && second.reads_from(array);
  };
  return is_shared(first.result) || is_shared(first.second_result) ||
         std::ranges::any_of(first.inputs, is_shared);
}

std::optional<Launch> pair(const Launch& earlier, const Launch& later, const IsNeeded& is_needed) {
  const std::optional<DType> compute = common_compute(earlier, later);
  if (!compute) return std::nullopt;
  const Array& own = earlier.array(0);
  const Array& out = later.array(0);
  if (!fills_buffer(own) || !fills_buffer(out) || own.size() != out.size()) return std::nullopt;
  const BoundExpression second = BoundExpression::of(later);
  const auto first = BoundExpression::of(earlier).seen_as(laid_out_as(out, own));
  if (!first || !share_a_pass(*first, second)) return std::nullopt;
  const auto merged = fuse(*first, second, *compute, is_needed);
  if (!merged || overwrites_input(*merged)) return std::nullopt;
  return merged->as_launch(later.kernel, *compute);
}

}  // namespace

int64_t merge_elementwise(Program& program) { return join_pairs(program, merge); }

int64_t pair_elementwise(Program& program) { return join_neighbours(program, pair); }

}  // namespace pyneedle::plan
