"""Batch, layer, RMS and group normalisation.

Each has a fused backward kernel. Under `create_graph` its gradient comes from Tensor ops instead.
"""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, cast

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd import autocasting, modes
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import AccumulatingOp, Gradients, Op
from pyneedle.autograd.value import Value, require_tensors, wrap
from pyneedle.ops.arguments import Ints, as_ints
from pyneedle.ops.casts import widened
from pyneedle.ops.linalg import plus
from pyneedle.ops.selection import where
from pyneedle.ops.unary import sqrt
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import DType, computed_in, float_info, is_floating
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["batch_norm", "group_norm", "layer_norm", "rms_norm"]


class _Standardized:
    """`x` at a mean of zero and a variance of one over `axes`, from Tensor ops."""

    def __init__(self, x: Tensor, axes: tuple[int, ...], eps: float, centres: bool = True) -> None:
        self.axes, self.centres = axes, centres
        centred = self._centred(widened(x))
        self.deviation = sqrt(self._mean(centred * centred) + eps)
        self.value = centred / self.deviation

    def _mean(self, a: Tensor) -> Tensor:
        return a.mean(axes=self.axes, keepdims=True)

    def _centred(self, a: Tensor) -> Tensor:
        return a - self._mean(a) if self.centres else a

    def pull_back(self, grad: Tensor) -> Tensor:
        """The gradient of `x`, from that of `value`."""
        return (self._centred(grad) - self.value * self._mean(grad * self.value)) / self.deviation


def _by_channel(values: Tensor, rank: int) -> Tensor:
    """One value for each channel, ready to broadcast against (N, C, ...)."""
    return values.reshape((values.size, *(1,) * (rank - 2)))


def _channel_gradients(grad: Tensor, standardized: Tensor, node: Node) -> list[Tensor | None]:
    """Of the weight and the bias, which are inputs 1 and 2."""
    axes = (0, *range(2, grad.ndim))
    return [
        terms.sum(axes).reshape(node.input_shape(position)) if node.needs(position) else None
        for position, terms in ((1, grad * standardized), (2, grad))
    ]


def _filled(value: float, shape: Shape, like: Tensor) -> Tensor:
    """Stands for a weight or a bias that was left out."""
    return wrap(_core.full(like.device, shape, like.dtype, value))


class BatchNorm(Op):
    reads = ((0, 1, 2),) * 3

    def __init__(
        self, training: bool, momentum: float, eps: float, relu: bool, relu6: bool
    ) -> None:
        self.training, self.eps, self.relu, self.relu6 = training, eps, relu, relu6
        biased = habits.biased_running_variance
        self.options = _core.BatchNormOptions(training, momentum, eps, relu, biased, relu6)

    def compute(
        self, x: Array, weight: Array, bias: Array, mean: Array, variance: Array
    ) -> tuple[Array, Array]:
        return _core.batch_norm(x, weight, bias, mean, variance, self.options)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        assert node.extra is not None
        if modes.thread.grad_enabled:
            return self._composed_gradient(widened(grad), node, wrap(node.extra))
        results = _core.batch_norm_backward(
            grad._array, node.array(0), node.array(1), node.array(2), node.extra, self.options
        )
        return [wrap(result) for result in results]

    def _composed_gradient(self, grad: Tensor, node: Node, statistics: Tensor) -> Gradients:
        x = node.input(0)
        weight, bias, mean, scale = (
            _by_channel(values, x.ndim)
            for values in (node.input(1), node.input(2), statistics[0], statistics[1])
        )
        as_stored = (x - mean) * scale
        if self.relu or self.relu6:
            output = as_stored * weight + bias
            grad = where(output > 0, where(output < 6, grad, 0) if self.relu6 else grad, 0)
        if not self.training:
            return [grad * (weight * scale), *_channel_gradients(grad, as_stored, node)]
        batch = _Standardized(x, (0, *range(2, x.ndim)), self.eps)
        return [batch.pull_back(grad * weight), *_channel_gradients(grad, batch.value, node)]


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
    *,
    relu6: bool = False,
) -> Tensor:
    """Normalise over every axis but axis 1. Training updates the running statistics in place."""
    require_tensors("batch_norm", x, weight, bias, running_mean, running_var)
    if running_mean._requires_grad and not weight.requires_grad and not habits.needle_arguments:
        raise ValueError(
            "batch_norm takes the weight and the bias before the running statistics, but only its "
            "running_mean requires a gradient: swap them, or pass the statistics detach()ed"
        )
    op = BatchNorm(bool(training), momentum, eps, relu, relu6)
    return op(x, weight, bias, running_mean.detach(), running_var.detach())


class GroupNorm(Op):
    reads = ((0, 1),) * 3

    def __init__(self, groups: int, eps: float, dtype: DType | None = None) -> None:
        self.groups, self.eps, self.dtype = groups, eps, dtype

    def compute(self, x: Array, weight: Array, bias: Array) -> tuple[Array, Array]:
        return _core.group_norm(x, weight, bias, self.groups, self.eps, self.dtype)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        if modes.thread.grad_enabled:
            return self._composed_gradient(widened(grad), node)
        assert node.extra is not None
        results = _core.group_norm_backward(
            grad._array, node.array(0), node.array(1), node.extra, self.groups
        )
        return [wrap(result) for result in results]

    def _composed_gradient(self, grad: Tensor, node: Node) -> Gradients:
        x = node.input(0)
        grouped = (x.shape[0], self.groups, math.prod(x.shape[1:]) // self.groups)
        groups = _Standardized(x.reshape(grouped), (2,), self.eps)
        weighted = grad * _by_channel(node.input(1), x.ndim)
        return [
            groups.pull_back(weighted.reshape(grouped)).reshape(x.shape),
            *_channel_gradients(grad, groups.value.reshape(x.shape), node),
        ]


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each image of (N, C, ...) over each of `num_groups` runs of channels."""
    require_tensors("group_norm", x)
    weight = _filled(1, x.shape[1:2], x) if weight is None else weight
    bias = _filled(0, x.shape[1:2], x) if bias is None else bias
    dtype = autocasting.dtype_for("group_norm", x, weight, bias)
    return GroupNorm(operator.index(num_groups), eps, dtype)(x, weight, bias)


class LayerNorm(AccumulatingOp):
    reads = ((0, 1),) * 3
    centres = True

    def __init__(self, eps: float, dtype: DType | None = None) -> None:
        self.eps, self.dtype = eps, dtype

    def compute(self, *arrays: Array) -> tuple[Array, Array]:
        x, weight, bias = arrays
        return _core.layer_norm(x, weight, bias, self.eps, self.dtype)

    def gradient_onto(self, grad: Tensor, node: Node, so_far: Gradients) -> Gradients:
        if modes.thread.grad_enabled:
            results = self._composed_gradient(widened(grad), node)
        else:
            assert node.extra is not None
            addend = None if so_far[0] is None else so_far[0]._array
            so_far = [None, *so_far[1:]]
            kernel = _core.layer_norm_backward if self.centres else _core.rms_norm_backward
            arrays = kernel(grad._array, node.array(0), node.array(1), node.extra, addend)
            results = [wrap(array) for array in arrays]
        return [plus(result, earlier) for result, earlier in zip(results, so_far, strict=True)]

    def _composed_gradient(self, grad: Tensor, node: Node) -> list[Tensor]:
        x, weight = node.input(0), node.input(1)
        rows = _Standardized(x, tuple(range(-weight.ndim, 0)), self.eps, self.centres)
        results = [rows.pull_back(grad * weight), (grad * rows.value).sum_to(weight.shape)]
        return [*results, grad.sum_to(weight.shape)] if self.centres else results


class RMSNorm(LayerNorm):
    centres = False

    def compute(self, *arrays: Array) -> tuple[Array, Array]:
        x, weight = arrays
        return _core.rms_norm(x, weight, self.eps, self.dtype)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """Normalise over the last axes, whose shape `weight` and `bias` have."""
    if isinstance(weight, int | tuple | list):
        raise TypeError(
            f"layer_norm takes its weight second, and not the shape {weight}: write "
            "layer_norm(x, weight, bias), or use nn.LayerNorm(shape, elementwise_affine=False)"
        )
    require_tensors("layer_norm", x, weight)
    bias = _filled(0, weight.shape, weight) if bias is None else bias
    return LayerNorm(eps, autocasting.dtype_for("layer_norm", x, weight, bias))(x, weight, bias)


def rms_norm(
    x: Tensor,
    normalized_shape: Ints | Tensor,
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divide by the root mean square of the last axes, which have `normalized_shape`.

    The weight may stand in the shape's place, as in `layer_norm`. `eps` defaults to that of the
    dtype that `x` is computed in.
    """
    require_tensors("rms_norm", x, *([] if weight is None else [weight]))
    if isinstance(normalized_shape, Value.tensor_type):
        if weight is not None:
            raise TypeError("rms_norm takes a shape and a weight, or a weight alone, but got two")
        weight = normalized_shape
    else:
        shape = as_ints(cast("Ints", normalized_shape))
        if weight is None:
            weight = _filled(1, shape, x)
        elif weight.shape != shape:
            raise ValueError(f"rms_norm over {shape} got a weight of shape {weight.shape}")
    if eps is None:
        # The kernel refuses integers, with an error that says what to do.
        eps = float(float_info(computed_in(x.dtype)).eps) if is_floating(x.dtype) else 0
    return RMSNorm(eps, autocasting.dtype_for("rms_norm", x, weight))(x, weight)
