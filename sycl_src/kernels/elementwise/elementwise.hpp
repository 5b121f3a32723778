#pragma once

#include <span>
#include <variant>

#include "array/array.hpp"
#include "launch/expression.hpp"

namespace pyneedle {

using Argument = std::variant<Array, Scalar>;

/// A step of `evaluate`. Its operands number the arguments, then the earlier steps' results.
using Step = Expression::Step;

/// Runs `steps` over `arguments` as one launch, broadcasting and promoting as NumPy does.
/// A new result has the memory order of its inputs. If `out` is given, the result goes there.
Array evaluate(std::span<const Step> steps, std::span<const Argument> arguments,
               const Array& out = {});

/// `evaluate` of a single op.
Array elementwise(Opcode op, std::span<const Argument> arguments, const Array& out = {});

/// Writes `value` into `out`, broadcasting and converting it. The two may overlap.
void assign(const Array& out, const Argument& value);

Array full(Device& device, const Dims& shape, DType dtype, Scalar value,
           UsmKind kind = UsmKind::device);

/// A copy in new memory, with the same memory order.
Array copy(const Array& array, DType dtype);

/// `array` itself if it has `dtype` and is dense in `order`; else such a copy. Absent stays absent.
Array dense(const Array& array, DType dtype, const Dims& order);
Array contiguous(const Array& array, DType dtype);

/// `array` itself, whatever its strides, if it has `dtype`; else a converted copy.
Array as_dtype(const Array& array, DType dtype);

/// `input` itself, or a copy if an elementwise write to `out` could change it before it is read.
Array unaffected_by(const Array& out, const Array& input);

/// After a kernel has updated `stand_in`, which `dense` made of `original`: copies it back.
void write_back(const Array& original, const Array& stand_in);

/// A view where the strides allow one, else a copy.
Array reshape(const Array& array, const Dims& shape);

}  // namespace pyneedle
