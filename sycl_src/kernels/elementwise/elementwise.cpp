#include "kernels/elementwise/elementwise.hpp"

#include <utility>

#include "array/promotion.hpp"
#include "kernels/common/float16.hpp"
#include "kernels/elementwise/record.hpp"
#include "launch/opcodes.hpp"

namespace pyneedle {
namespace {

/// Renumbers the operands of `steps` from argument order to inputs, constants, results.
Expression compile(std::span<const Step> steps, std::span<const Argument> arguments) {
  Expression expression;
  for (const Argument& argument : arguments) {
    ++(std::holds_alternative<Array>(argument) ? expression.inputs : expression.constant_count);
  }
  if (expression.inputs > Expression::kMaxInputs ||
      expression.constant_count > Expression::kMaxConstants || steps.empty() ||
      arguments.size() + steps.size() > Expression::kMaxValues) {
    fail("an expression needs a step, and takes at most ", Expression::kMaxInputs, " arrays, ",
         Expression::kMaxConstants, " numbers and ", Expression::kMaxValues, " values in all");
  }
  std::array<std::uint8_t, Expression::kMaxValues> numbers{};
  std::size_t values = 0;
  int inputs = 0;
  int constants = 0;
  for (const Argument& argument : arguments) {
    if (const auto* scalar = std::get_if<Scalar>(&argument)) {
      expression.constants[constants] = *scalar;
      numbers[values++] = expression.inputs + constants++;
    } else {
      numbers[values++] = inputs++;
    }
  }
  for (const Step& step : steps) {
    Step& compiled = expression.steps[expression.step_count++];
    compiled.op = step.op;
    for (int i = 0; i < operand_count(step.op); ++i) {
      if (step.operands[i] >= values) fail("a step reads a value that does not exist yet");
      compiled.operands[i] = numbers[step.operands[i]];
    }
    numbers[values] = values;
    ++values;
  }
  return expression;
}

/// The dtype of the arithmetic. A number counts only by its kind.
DType promoted_dtype(const Expression& expression, std::span<const Operand> inputs,
                     const Device& device) {
  Promotion promotion(device);
  for (const Operand& input : inputs) promotion.add(input.array);
  const DType dtype = promotion.dtype();
  if (is_floating(dtype)) return dtype;

  bool floats = false;
  for (int i = 0; i < expression.step_count; ++i) floats |= needs_floats(expression.steps[i].op);
  for (int i = 0; i < expression.constant_count; ++i) floats |= !expression.constants[i].is_whole;
  // A fill or a comparison gives no float, and in float32 it would lose an id's last digits.
  const bool is_exact =
      inputs.empty() || is_comparison(expression.steps[expression.step_count - 1].op);
  if (floats) return is_exact ? widest_float(device) : float_for_integers(device);
  return dtype == DType::boolean && expression.constant_count > 0 ? DType::int64 : dtype;
}

/// Rounds the numbers that are only compared with arrays of the 16-bit `dtype`, so that 0.1 equals
/// a stored 0.1. Those of arithmetic keep their float32 values. PyTorch does both.
void round_compared_constants(Expression& expression, std::span<const Operand> inputs,
                              DType dtype) {
  const auto steps = std::span(expression.steps).first(expression.step_count);
  const auto is_stored = [&](std::size_t value) {
    return value < inputs.size() && inputs[value].array.dtype() == dtype;
  };
  for (int i = 0; i < expression.constant_count; ++i) {
    const auto needs_all_digits = [&](const Step& step) {
      const auto operands = std::span(step.operands).first(operand_count(step.op));
      return std::ranges::count(operands, expression.inputs + i) > 0 &&
             (!is_comparison(step.op) || std::ranges::none_of(operands, is_stored));
    };
    if (std::ranges::any_of(steps, needs_all_digits)) continue;
    const auto value = static_cast<float>(expression.constants[i].real);
    const float rounded = dtype == DType::bfloat16 ? float{BFloat16(value)} : float{Float16(value)};
    expression.constants[i] = Scalar::of(double{rounded});
  }
}

/// The memory order of the first input that has the whole shape, so channels-last data stays so.
Dims result_order(std::span<const Operand> inputs, int rank) {
  for (const Operand& input : inputs) {
    const Array& array = input.array;
    bool is_broadcast = false;
    for (int axis = 0; axis < rank; ++axis) {
      is_broadcast |= array.extent(axis) > 1 && array.stride(axis) == 0;
    }
    if (!is_broadcast) return array.order();
  }
  return Dims::iota(rank);
}

/// Whether writing `out` could change an element of `input` before it is read.
bool conflicts(const Array& input, const Array& out) {
  return out && input.buffer()->overlaps(*out.buffer()) &&
         (input.buffer() != out.buffer() || input.offset() != out.offset() ||
          input.shape() != out.shape() || input.strides() != out.strides());
}

}  // namespace

Array evaluate(std::span<const Step> steps, std::span<const Argument> arguments, const Array& out) {
  ElementwiseParams params{compile(steps, arguments), DType::float32};
  if (out && out.may_overlap_itself()) {
    fail("cannot write to a view whose elements overlap: shape ", out.shape(), ", strides ",
         out.strides());
  }
  std::vector<Operand> operands;
  operands.reserve(params.expression.inputs + 1);
  operands.push_back(writes(out));
  Dims shape = out.shape();
  for (const Argument& argument : arguments) {
    const auto* array = std::get_if<Array>(&argument);
    if (array == nullptr) continue;
    if (!out) shape = broadcast_shapes(shape, array->shape());
    operands.push_back(reads(unaffected_by(out, *array)));
  }
  const std::span inputs = std::span(operands).subspan(1);
  if (!out && inputs.empty()) fail("an elementwise op needs at least one tensor");

  Array& result = operands.front().array;
  Device& device = (out ? out : inputs.front().array).device();
  const DType promoted = promoted_dtype(params.expression, inputs, device);
  if (is_narrow(promoted)) round_compared_constants(params.expression, inputs, promoted);
  const bool compares_narrow =
      is_narrow(promoted) && steps.size() == 1 && is_comparison(steps[0].op);
  for (Operand& input : inputs) {
    if (compares_narrow) input.array = as_dtype(input.array, promoted);
    // Only a float64 with no axes can be wider than the arithmetic, which could not load it.
    if (input.array.dtype() == DType::float64) {
      input.array = as_dtype(input.array, computed_in(promoted));
    }
    input.array = input.array.broadcast_to(shape);
  }
  if (!out) {
    const DType dtype = is_comparison(steps.back().op) ? DType::boolean : promoted;
    result = Array::empty_in_order(device, shape, dtype, result_order(inputs, shape.size()));
  }
  const bool fills_floats = inputs.empty() && is_floating(result.dtype());
  params.compute = fills_floats ? result.dtype() : wider(promoted, result.dtype());
  if (is_narrow(params.compute)) params.compute = computed_in(params.compute);

  const bool in_place = std::ranges::any_of(
      inputs, [&](const Operand& input) { return input.array.buffer() == result.buffer(); });
  Array returned = result;
  launch({.kernel = &kElementwise,
          .params = Params(params),
          .operands = std::move(operands),
          .repeatable = !in_place});
  return returned;
}

Array elementwise(Opcode op, std::span<const Argument> arguments, const Array& out) {
  if (std::cmp_not_equal(arguments.size(), operand_count(op))) {
    fail(kOpcodeNames.at(static_cast<std::size_t>(op)), " takes ", operand_count(op),
         " operands, not ", arguments.size());
  }
  const Step step{op, {0, 1, 2}};
  return evaluate({&step, 1}, arguments, out);
}

void assign(const Array& out, const Argument& value) {
  elementwise(Opcode::copy, {&value, 1}, out);
}

Array full(Device& device, const Dims& shape, DType dtype, Scalar value, UsmKind kind) {
  Array result = Array::empty(device, shape, dtype, kind);
  assign(result, value);
  return result;
}

Array copy(const Array& array, DType dtype) {
  Array result = array.empty_like(dtype);
  assign(result, array);
  return result;
}

Array dense(const Array& array, DType dtype, const Dims& order) {
  if (!array || (array.dtype() == dtype && array.is_dense(order))) return array;
  Array result = Array::empty_in_order(array.device(), array.shape(), dtype, order);
  assign(result, array);
  return result;
}

Array contiguous(const Array& array, DType dtype) {
  return dense(array, dtype, Dims::iota(array.rank()));
}

Array as_dtype(const Array& array, DType dtype) {
  return !array || array.dtype() == dtype ? array : copy(array, dtype);
}

Array unaffected_by(const Array& out, const Array& input) {
  return conflicts(input, out) ? copy(input, input.dtype()) : input;
}

void write_back(const Array& original, const Array& stand_in) {
  if (stand_in.buffer() != original.buffer()) assign(original, stand_in);
}

Array reshape(const Array& array, const Dims& shape) {
  if (auto view = array.view_as(shape)) return *view;
  return reshape(contiguous(array, array.dtype()), shape);
}

}  // namespace pyneedle
