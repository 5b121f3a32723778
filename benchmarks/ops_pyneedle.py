"""The op table on pyneedle."""

from __future__ import annotations

import functools
from typing import Any

from numpy.typing import NDArray

import pyneedle as ndl
from benchmarks.op_cases import Library


@functools.cache
def _statistics(channels: int) -> tuple[ndl.Tensor, ndl.Tensor]:
    return ndl.zeros(channels), ndl.ones(channels)


class _Functions:
    def __getattr__(self, name: str) -> Any:
        return getattr(ndl, name)

    def batch_norm(self, x: ndl.Tensor, weight: ndl.Tensor, bias: ndl.Tensor) -> ndl.Tensor:
        return ndl.batch_norm(x, weight, bias, *_statistics(len(weight)))


class Pyneedle(Library):
    functions = _Functions()

    def tensor(self, values: NDArray[Any], layout: str, requires_grad: bool) -> ndl.Tensor:
        if layout == "image":
            stored = ndl.Tensor(values.transpose(0, 2, 3, 1).copy()).permute(0, 3, 1, 2)
            return ndl.Tensor(stored, requires_grad=requires_grad)
        if layout == "filters":
            values = values.transpose(2, 3, 1, 0).copy()
        return ndl.Tensor(values, requires_grad=requires_grad)

    def gradient(self, leaf: Any, layout: str) -> Any:
        return leaf.grad.permute(3, 2, 0, 1) if layout == "filters" else leaf.grad
