#include "launch/chain.hpp"
#include "launch/opcodes.hpp"
#include "launch/slots.hpp"
#include "plan/neighbours.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::plan {
namespace {

// A chain works a row at a time, so on a large array with shorter rows a pass of its own is faster.
constexpr int64_t kShortestRow = 16;
constexpr int64_t kSmallArray = 4096;

/// The buffer that `array` fills, as a dense array of `shape`.
Array reshaped(const Array& array, const Dims& shape) {
  return array.as_strided(shape, dense_strides(shape), 0);
}

int64_t innermost_extent(const Array& array) {
  int64_t extent = 1;
  for (const int64_t axis : array.order())
    extent = array.extent(axis) > 1 ? array.extent(axis) : extent;
  return extent;
}

/// What `writer` does with its unrounded results so far: it stores them, or runs its chain.
BoundExpression chain_of(const Launch& writer, const Array& result) {
  const Chain* chain = writer.epilogue.chain.get();
  if (chain == nullptr) {
    const Expression::Step copy{Opcode::copy, {}};
    return {.expression = {.inputs = 1, .step_count = 1, .steps = {copy}},
            .inputs = {Array()},
            .result = reshaped(result, {1, 1, result.size()})};
  }
  BoundExpression bound{.expression = chain->expression,
                        .inputs = {Array()},
                        .result = reshaped(result, {chain->batches, chain->rows, chain->columns})};
  for (const Operand& operand : std::span(writer.operands).subspan(chain->first_operand)) {
    (is_written(operand) ? bound.second_result : bound.inputs.emplace_back()) = operand.array;
  }
  return bound;
}

/// The batches, rows and columns along which all of the inputs step evenly, if three axes will do.
std::optional<Dims> frame_of(const BoundExpression& bound) {
  const Dims order = bound.result.order();
  Dims runs = bound.result.shape().at(order);
  std::vector<Dims> strides{bound.result.strides().at(order)};
  for (const Array& input : bound.inputs) strides.push_back(input.strides().at(order));
  collapse(runs, strides);
  Dims frame = Dims::filled(3, 1);
  if (runs.size() > frame.size()) return std::nullopt;
  std::ranges::copy_backward(runs, frame.end());
  return frame;
}

std::optional<BoundExpression> fuse_in(const Dims& frame, const BoundExpression& before,
                                       const BoundExpression& added, const IsNeeded& is_needed) {
  const auto first = before.seen_as(reshaped(before.result, frame));
  const auto second = added.seen_as(reshaped(added.result, frame));
  if (!first || !second) return std::nullopt;
  return fuse(*first, *second, DType::float32, is_needed);
}

/// Whether a kernel whose result is `link` can run `fused`, and gains by it.
bool suits_a_chain(const BoundExpression& fused, const Array& link) {
  const auto can_load = [](const Array& input) {
    return !input ||
           (Chain::can_load(input.dtype()) && (input.stride(2) == 0 || input.stride(2) == 1));
  };
  const int64_t columns = fused.result.extent(2);
  const int64_t kernel_columns = innermost_extent(link);
  // A GPU's chunk lies in one of the kernel's rows, and must lie in one of the chain's.
  const bool splits_chunks =
      link.device().info().schedule == Schedule::gpu && columns % kernel_columns != 0;
  return std::ranges::all_of(fused.inputs, can_load) && Chain::can_store(fused.result.dtype()) &&
         Slots(fused.expression).count <= Chain::kMaxSlots && !splits_chunks &&
         (smaller(columns, kernel_columns) >= kShortestRow || link.size() <= kSmallArray);
}

std::optional<Launch> with_chain(Launch writer, const BoundExpression& fused) {
  const std::shared_ptr<const Chain> old = writer.epilogue.chain;
  if (old) writer.operands.resize(old->first_operand);
  const Dims& frame = fused.result.shape();
  writer.epilogue.chain = std::make_shared<Chain>(Chain{
      fused.expression, static_cast<int>(writer.operands.size()), frame[0], frame[1], frame[2]});
  Array& result = writer.operands[writer.kernel->roles.result].array;
  result = laid_out_as(result, fused.result);
  for (const Array& input : std::span(fused.inputs).subspan(1)) {
    writer.operands.push_back(reads(input));
  }
  if (fused.second_result) writer.operands.push_back(writes(fused.second_result));
  // The kernel stores some elements before it has read or made all of the others.
  const auto is_hazard = [&](const Operand& operand) {
    return is_written(operand) &&
           std::ranges::count(writer.operands, buffer_of(operand), buffer_of) > 1;
  };
  if (std::ranges::any_of(writer.operands, is_hazard)) return std::nullopt;
  return writer;
}

std::optional<Launch> fold(const Program& program, const Launch& writer, const Launch& reader,
                           const IsNeeded& is_needed) {
  if (!writer.epilogue.chain && !fusion_of(writer).chain) return std::nullopt;
  const Array* link = stored_in(writer, buffer_of(writer.operands[writer.kernel->roles.result]));
  const BoundExpression added = BoundExpression::of(reader);
  if (link == nullptr || program.is_input(link->buffer().get()) ||
      !Chain::can_store(link->dtype()) || elementwise_of(reader)->compute != DType::float32 ||
      !fills_buffer(added.result) || added.result.size() != link->size()) {
    return std::nullopt;
  }
  const BoundExpression before = chain_of(writer, *link);
  const std::optional<Dims> frame = frame_of(added);
  if (!frame || (!added.reads_from(*link) && !added.reads_from(before.second_result))) {
    return std::nullopt;
  }
  auto fused = fuse_in(*frame, before, added, is_needed);
  if (!fused) fused = fuse_in(before.result.shape(), before, added, is_needed);
  if (!fused || !suits_a_chain(*fused, *link)) return std::nullopt;
  return with_chain(writer, *fused);
}

}  // namespace

int64_t fold_chains(Program& program) {
  return join_neighbours(program, std::bind_front(fold, std::cref(program)));
}

}  // namespace pyneedle::plan
