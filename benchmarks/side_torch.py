"""The kernel cases on PyTorch, with its best ordinary settings."""

from __future__ import annotations

import torch

from benchmarks.cases import Adam, Case, Conv, Matmul, Run, Values


def _matmul(case: Matmul) -> Run:
    a, b = map(torch.tensor, case.stored())
    a = a.T if case.transposed == "a" else a
    b = b.T if case.transposed == "b" else b
    return lambda: [a @ b]


def _conv(case: Conv) -> Run:
    x, weight, grad = map(torch.tensor, case.stored())
    x, grad = x.permute(0, 3, 1, 2).requires_grad_(), grad.permute(0, 3, 1, 2)
    weight = weight.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    weight.requires_grad_()

    def run() -> list[torch.Tensor]:
        y = torch.conv2d(x, weight, stride=case.stride, padding=1)
        for_x, for_weight = torch.autograd.grad(y, (x, weight), grad)
        return [y.permute(0, 2, 3, 1), for_x.permute(0, 2, 3, 1), for_weight.permute(2, 3, 1, 0)]

    return run


def _adam(case: Adam) -> Run:
    parameters = []
    for values, gradient in case.stored():
        parameters.append(torch.tensor(values, requires_grad=True))
        parameters[-1].grad = torch.tensor(gradient)
    optimizer = torch.optim.Adam(parameters, lr=0.001, fused=True)

    def run() -> list[torch.Tensor]:
        optimizer.step()
        return parameters[-1:]

    return run


def prepare(case: Case) -> Run:
    if isinstance(case, Matmul):
        return _matmul(case)
    return _conv(case) if isinstance(case, Conv) else _adam(case)


def wait() -> None:
    """PyTorch's CPU ops have finished when they return."""


def read(tensor: torch.Tensor) -> Values:
    return tensor.detach().numpy()
