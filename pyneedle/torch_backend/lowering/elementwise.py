"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from collections.abc import Callable

from pyneedle import ops
from pyneedle.ops import operators
from pyneedle.ops.casts import widened
from pyneedle.runtime.dtypes import DType, check_fits, is_floating, is_integer
from pyneedle.tensor import Tensor
from pyneedle.torch_backend.lowering.creation import full
from pyneedle.torch_backend.lowering.table import Row, add_rows, lowers, refuse

Operand = Tensor | float


def _with_tensor_first(function: Callable[[Tensor, Operand], Tensor]) -> Row:
    """Even an op's Tensor overload may be given a number."""

    def apply(a: Operand, b: Operand, *, dtype: DType) -> Tensor:
        return function(a if isinstance(a, Tensor) else full((), a, dtype=dtype), b)

    return apply


def _scaled(b: Operand, alpha: float) -> Operand:
    return b if alpha == 1 else (widened(b) if isinstance(b, Tensor) else b) * alpha


@lowers("add.Tensor add.Scalar")
def add(a: Tensor, b: Operand, alpha: float, *, dtype: DType) -> Tensor:
    return (a | b if dtype.kind == "b" and alpha else a + _scaled(b, alpha)).astype(dtype)


@lowers("sub.Tensor sub.Scalar")
def subtract(a: Tensor, b: Operand, alpha: float, *, dtype: DType) -> Tensor:
    return (a - _scaled(b, alpha)).astype(dtype)


@lowers("rsub.Tensor rsub.Scalar")
def subtract_from(a: Tensor, b: Operand, alpha: float, *, dtype: DType) -> Tensor:
    return operators.subtract_from(a if alpha == 1 else widened(a) * alpha, b).astype(dtype)


@lowers("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def divide(a: Tensor, b: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return a // b
    if rounding_mode is None:
        return a / b
    if is_floating(a.dtype):
        return ops.trunc(a / b)
    refuse(not isinstance(b, int), "integers divided by a tensor or a float")
    quotient = a // b
    return ops.where((quotient < 0) & (a % b).ne(0), quotient + 1, quotient)


def _comparison(function: Callable[[Tensor, Operand], Tensor]) -> Row:
    def compare(a: Tensor, b: Operand) -> Tensor:
        if type(b) is int and is_integer(a.dtype):
            check_fits(b, a.dtype)  # PyTorch would wrap it around
        return function(a, b)

    return compare


def _logical(function: Callable[[Tensor, Tensor], Tensor]) -> Row:
    return lambda a, b: function(a.bool(), b.bool())


@lowers("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(condition: Tensor, a: Operand, b: Operand, *, dtype: DType) -> Tensor:
    if not is_floating(dtype) or not (isinstance(a, Tensor) or isinstance(b, Tensor)):
        a, b = (x if isinstance(x, Tensor) else full((), x, dtype=dtype) for x in (a, b))
    return ops.where(condition, *(x.astype(dtype) if isinstance(x, Tensor) else x for x in (a, b)))


@lowers("hardtanh")
def hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    if (low, high) == (0, 6) and is_floating(x.dtype):
        return ops.relu6(x)
    # Unlike clamp, it gives a value on a bound no gradient.
    return ops.where((x > low) & (x < high), x, ops.clip(x.detach(), low, high))


def _in_float32(function: Callable[..., Tensor]) -> Row:
    """For a composition, which must round a 16-bit result only once."""

    def apply(x: Tensor, *args: float) -> Tensor:
        refuse(not is_floating(x.dtype), "integers")
        return function(widened(x), *args).astype(x.dtype)

    return apply


# Each side of a `where` below gets only values that keep it finite, or its gradient would be NaN.


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = x * beta
    is_linear = scaled > threshold
    return ops.where(is_linear, x, ops.where(is_linear, 0, scaled).exp().log1p() / beta)


def _expm1(x: Tensor) -> Tensor:
    """Near 0, `exp(x) - 1` would cancel."""
    is_near = x.abs() < 1
    half = (ops.where(is_near, x, 0) * 0.5).tanh()
    return ops.where(is_near, 2 * half / (1 - half), x.exp() - 1)


def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    refuse(input_scale < 0, "a negative scale")
    is_positive = x > 0
    below = _expm1(ops.where(is_positive, 0, x) * input_scale) * (alpha * scale)
    return ops.where(is_positive, x * scale, below)


@lowers("xlogy.Tensor")
def xlogy(x: Tensor, y: Tensor, *, dtype: DType) -> Tensor:
    is_zero = x.eq(0) & ((y <= 0) | y.isinf())
    return (widened(x) * ops.where(is_zero, 1, widened(y)).log()).astype(dtype)


def _hardsigmoid(x: Tensor) -> Tensor:
    return ops.relu6(x + 3) / 6


add_rows(
    {
        "mul.Tensor mul.Scalar": lambda a, b, *, dtype: (a * b).astype(dtype),
        "floor_divide": _with_tensor_first(ops.floor_divide),
        "remainder.Tensor remainder.Scalar": ops.remainder,
        "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar": lambda a, b: a**b,
        "maximum": ops.maximum,
        "minimum": ops.minimum,
        "clamp clamp.Tensor": ops.clip,
        "clamp_min clamp_min.Tensor": lambda x, low: ops.clip(x, low, None),
        "clamp_max clamp_max.Tensor": lambda x, high: ops.clip(x, None, high),
        "masked_fill.Scalar masked_fill.Tensor": ops.masked_fill,
        "neg": ops.negate,
        "abs": ops.absolute,
        "sgn": ops.sign,
        "reciprocal": lambda x: 1 / x,
        "log2": _in_float32(lambda x: x.log() / math.log(2)),
        "log10": _in_float32(lambda x: x.log() / math.log(10)),
        "expm1": _in_float32(_expm1),
        "exp2": lambda x: 2.0**x,
        "bitwise_and.Tensor bitwise_and.Scalar": operators.both,
        "bitwise_or.Tensor bitwise_or.Scalar": operators.either,
        "bitwise_xor.Tensor bitwise_xor.Scalar": operators.one_of,
        "bitwise_not": operators.invert,
        "logical_and": _logical(operators.both),
        "logical_or": _logical(operators.either),
        "logical_xor": _logical(operators.one_of),
        "logical_not": lambda x: x.eq(0),
        "gelu": ops.gelu,
        "leaky_relu": ops.leaky_relu,
        "threshold": lambda x, threshold, value: ops.masked_fill(x, x <= threshold, value),
        "softplus": _in_float32(_softplus),
        "log_sigmoid": _in_float32(lambda x: -_softplus(-x, 1, 40)),
        "mish": _in_float32(lambda x: x * _softplus(x).tanh()),
        "elu": _in_float32(_elu),
        "celu": _in_float32(lambda x, alpha: _elu(x, alpha, 1, 1 / alpha)),
        "hardsigmoid": _in_float32(_hardsigmoid),
        "hardswish": _in_float32(lambda x: x * _hardsigmoid(x)),
        "_prelu_kernel": lambda x, slope: ops.where(x > 0, x, x * slope),
    }
)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(f"{_name}.Tensor {_name}.Scalar")(_comparison(getattr(ops, _name)))
for _name in (
    *("exp", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "erf", "tanh", "sigmoid", "sign"),
    *("floor", "ceil", "trunc", "round", "isnan", "isinf", "isfinite", "relu", "relu6", "silu"),
):
    lowers(_name)(getattr(ops, _name))
