"""Constants, sequences and random numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pyneedle import ops
from pyneedle.ops.sampling import normal_like, uniform_like
from pyneedle.runtime.dtypes import DType, computed_in
from pyneedle.tensor import Tensor
from pyneedle.torch_backend.lowering.table import Row, add_rows, lowers
from pyneedle.torch_backend.tensors import device


@lowers("full")
def full(shape: Sequence[int], value: float, *, dtype: DType) -> Tensor:
    """One element, broadcast, so that a mask of ones takes no memory."""
    return ops.full((), value, dtype=dtype, device=device()).broadcast_to(shape)


def _made_by(function: Callable[..., Tensor]) -> Row:
    def make(*args: Any, dtype: DType) -> Tensor:
        return function(*args, dtype=dtype, device=device())

    return make


def _add_constant(name: str, value: float) -> None:
    add_rows(
        {
            "empty.memory_format" if name == "empty" else name: (
                lambda shape, *, dtype: full(shape, value, dtype=dtype)
            ),
            f"{name}_like": lambda x, *, dtype: full(x.shape, value, dtype=dtype),
            f"new_{name}": lambda _, shape, *, dtype: full(shape, value, dtype=dtype),
        }
    )


_add_constant("empty", 0)
_add_constant("zeros", 0)
_add_constant("ones", 1)


@lowers("bernoulli bernoulli.p bernoulli_.float bernoulli_.Tensor")
def bernoulli(x: Tensor, p: Tensor | float | None = None) -> Tensor:
    draws = ops.rand(x.shape, device=device(), dtype="float32")
    return (draws < (x if p is None else p)).astype(x.dtype)


@lowers("normal_")
def normal(x: Tensor, mean: float, std: float) -> Tensor:
    return normal_like(x.astype(computed_in(x.dtype)), mean, std).astype(x.dtype)


add_rows(
    {
        "full_like fill.Scalar": lambda x, value, *, dtype: full(x.shape, value, dtype=dtype),
        "new_full": lambda _, shape, value, *, dtype: full(shape, value, dtype=dtype),
        "scalar_tensor": lambda value, *, dtype: full((), value, dtype=dtype),
        "zero": lambda x: full(x.shape, 0, dtype=x.dtype),
        "fill.Tensor": lambda x, value: value.astype(x.dtype).broadcast_to(x.shape),
        "arange arange.start arange.start_step": _made_by(ops.arange),
        "eye eye.m": _made_by(ops.eye),
        "linspace": _made_by(ops.linspace),
        "rand": _made_by(ops.rand),
        "randn": _made_by(ops.randn),
        "randint randint.low": _made_by(ops.randint),
        "randperm": _made_by(ops.randperm),
        "rand_like": _made_by(ops.rand_like),
        "randn_like": _made_by(ops.randn_like),
        "uniform_": lambda x, low, high: uniform_like(x, low, high).astype(x.dtype),
        "dropout": ops.dropout,
    }
)
