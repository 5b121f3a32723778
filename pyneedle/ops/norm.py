"""Normalisation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd import modes
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import AccumulatingOp, Gradients, Op, first_order
from pyneedle.autograd.value import require_tensors, wrap
from pyneedle.ops.linalg import plus
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["batch_norm", "layer_norm"]


class BatchNorm(Op):
    reads = ((0, 1, 2),) * 3

    def __init__(self, options: _core.BatchNormOptions) -> None:
        self.options = options

    def compute(
        self, x: Array, weight: Array, bias: Array, mean: Array, variance: Array
    ) -> tuple[Array, Array]:
        return _core.batch_norm(x, weight, bias, mean, variance, self.options)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        assert node.extra is not None
        results = _core.batch_norm_backward(
            grad._array, node.array(0), node.array(1), node.array(2), node.extra, self.options
        )
        return [first_order(result, grad, node) for result in results]


def batch_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    relu: bool = False,
) -> Tensor:
    """Normalise over every axis but axis 1. Training updates the running statistics in place."""
    require_tensors("batch_norm", x, weight, bias, running_mean, running_var)
    if running_mean._requires_grad and not weight.requires_grad and not habits.needle_arguments:
        raise ValueError(
            "batch_norm takes the weight and the bias before the running statistics, but only its "
            "running_mean requires a gradient: swap them, or pass the statistics detach()ed"
        )
    biased = habits.biased_running_variance
    op = BatchNorm(_core.BatchNormOptions(bool(training), momentum, eps, relu, biased))
    return op(x, weight, bias, running_mean.detach(), running_var.detach())


class LayerNorm(AccumulatingOp):
    reads = ((0, 1),) * 3

    def __init__(self, eps: float) -> None:
        self.eps = eps

    def compute(self, x: Array, weight: Array, bias: Array) -> tuple[Array, Array]:
        return _core.layer_norm(x, weight, bias, self.eps)

    def gradient_onto(self, grad: Tensor, node: Node, so_far: Gradients) -> Gradients:
        assert node.extra is not None
        addend = None
        if so_far[0] is not None and not modes.thread.grad_enabled:
            addend, so_far = so_far[0]._array, [None, *so_far[1:]]
        results = _core.layer_norm_backward(
            grad._array, node.array(0), node.array(1), node.extra, addend
        )
        return [
            plus(first_order(result, grad, node), earlier)
            for result, earlier in zip(results, so_far, strict=True)
        ]


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """Normalise over the last axes, whose shape `weight` and `bias` have."""
    if isinstance(weight, int | tuple | list):
        raise TypeError(
            f"layer_norm takes its weight second, and not the shape {weight}: write "
            "layer_norm(x, weight, bias), or use nn.LayerNorm(shape, elementwise_affine=False)"
        )
    require_tensors("layer_norm", x, weight)
    if bias is None:
        bias = wrap(_core.full(weight.device, weight.shape, weight.dtype, 0))
    return LayerNorm(eps)(x, weight, bias)
