"""The kernel cases on pyneedle."""

from __future__ import annotations

import pyneedle as ndl
from benchmarks.cases import Adam, Case, Conv, Matmul, Run, Values


def _matmul(case: Matmul) -> Run:
    a, b = (ndl.Tensor(values, requires_grad=False) for values in case.stored())
    a = a.transpose() if case.transposed == "a" else a
    b = b.transpose() if case.transposed == "b" else b
    return lambda: [a @ b]


def _conv(case: Conv) -> Run:
    x, weight, grad = map(ndl.Tensor, case.stored())

    def run() -> list[ndl.Tensor | None]:
        x.grad = weight.grad = None
        y = ndl.conv(x, weight, case.stride, 1)
        y.backward(grad)
        return [y, x.grad, weight.grad]

    return run


def _adam(case: Adam) -> Run:
    parameters = []
    for values, gradient in case.stored():
        parameters.append(ndl.Tensor(values))
        parameters[-1].grad = ndl.Tensor(gradient, requires_grad=False)
    optimizer = ndl.optim.Adam(parameters, lr=0.001)

    def run() -> list[ndl.Tensor]:
        optimizer.step()
        return parameters[-1:]

    return run


def prepare(case: Case) -> Run:
    if isinstance(case, Matmul):
        return _matmul(case)
    return _conv(case) if isinstance(case, Conv) else _adam(case)


def wait() -> None:
    ndl.device().synchronize()


def read(tensor: ndl.Tensor) -> Values:
    return tensor.numpy()
