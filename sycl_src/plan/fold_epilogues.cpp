#include "launch/opcodes.hpp"
#include "plan/pairs.hpp"
#include "plan/rewrites.hpp"

namespace pyneedle::plan {
namespace {

/// The op of `reader`, if it is one op on arrays alone that maps `link` onto a buffer of the same
/// form, element for element. Then the writer of `link` could as well store to that buffer.
std::optional<Expression::Step> single_op(const Launch& reader, const Array& link) {
  if (elementwise_of(reader) == nullptr) return std::nullopt;
  const auto& params = reader.params.as<ElementwiseParams>();
  const Array& out = reader.operands.front().array;
  const auto fits = [&](const Operand& operand) {
    const Array& array = operand.array;
    return array.dtype() == link.dtype() &&
           (array.buffer() != link.buffer() || (fills_buffer(array) && same_layout(array, out)));
  };
  if (params.expression.step_count != 1 || params.expression.constant_count != 0 ||
      params.compute != computed_in(link.dtype()) || !fills_buffer(out) ||
      !std::ranges::all_of(reader.operands, fits)) {
    return std::nullopt;
  }
  return params.expression.steps[0];
}

/// Whether `term`, added to `out`, is one row of `features` values again and again.
bool is_bias(const Array& term, const Array& out, int64_t features) {
  const Dims order = out.order();
  Dims shape = term.shape().at(order);
  Dims strides = term.strides().at(order);
  collapse(shape, {&strides, 1});
  return shape.back() == features && strides == Dims{0, 1};
}

bool add_term(Launch& product, const Array& term, const Array& out) {
  if (product.epilogue.relu) return false;
  const Fusion fusion = fusion_of(product);
  const Array result = product.array(product.kernel->roles.result);
  const auto attach = [&](int& place, const Dims& shape) {
    place = static_cast<int>(product.operands.size());
    product.operands.push_back(reads(term.as_strided(shape, dense_strides(shape), term.offset())));
    return true;
  };
  if (fusion.addend && product.epilogue.addend == kNoOperand && same_layout(term, out)) {
    return attach(product.epilogue.addend, result.shape());
  }
  if (product.epilogue.bias == kNoOperand && fusion.bias && is_bias(term, out, result.extent(-1))) {
    return attach(product.epilogue.bias, {result.extent(-1)});
  }
  return false;
}

std::optional<Launch> fold(const Launch& writer, const Launch& reader, const Array& link) {
  const auto step = single_op(reader, link);
  if (!step || writer.array(writer.kernel->roles.result).buffer() != link.buffer())
    return std::nullopt;
  const Array& out = reader.operands.front().array;
  Launch folded = writer;
  if (step->op == Opcode::add) {
    const Array& left = reader.operands[1 + step->operands[0]].array;
    const Array& right = reader.operands[1 + step->operands[1]].array;
    const bool link_is_left = left.buffer() == link.buffer();
    if (link_is_left == (right.buffer() == link.buffer()) ||
        !add_term(folded, link_is_left ? right : left, out)) {
      return std::nullopt;
    }
  } else if (step->op == Opcode::relu && fusion_of(writer).relu &&
             buffer_of(reader.operands[1 + step->operands[0]]) == link.buffer().get()) {
    folded.epilogue.relu = true;
  } else {
    return std::nullopt;
  }
  // These kernels read their inputs while they store.
  if (std::ranges::count(folded.operands, out.buffer().get(), buffer_of) > 0) return std::nullopt;
  folded.operands[folded.kernel->roles.result].array = moved_to(link, out.buffer());
  return folded;
}

}  // namespace

int64_t fold_epilogues(Program& program) { return join_pairs(program, fold); }

}  // namespace pyneedle::plan
