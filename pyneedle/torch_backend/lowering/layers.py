"""Products, convolutions, norms, attention, pooling and losses: the ops that must stay whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from pyneedle import ops
from pyneedle.ops.casts import widened
from pyneedle.runtime.dtypes import DType, computed_in
from pyneedle.tensor import Tensor
from pyneedle.torch_backend.lowering.table import Row, add_rows, lowers, refuse

Sizes = Sequence[int]

_REDUCTIONS = ("none", "mean", "sum")
_TO_HWIO = (2, 3, 1, 0)


def _pair(sizes: Sizes) -> tuple[int, int]:
    return sizes[0], sizes[-1]


@lowers("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return _affine(x, weight.t(), bias)


def _affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[1:]):
        return ops.linear(x, weight, bias)
    product = x @ weight
    return product if bias is None else (product + bias).astype(product.dtype)


@lowers("addmm")
def addmm(addend: Tensor, a: Tensor, b: Tensor, *, beta: float, alpha: float) -> Tensor:
    if alpha == beta == 1:
        return _affine(a, b, addend)
    product = a @ b
    refuse(beta == 0 and addend.requires_grad, "beta=0")
    scaled = widened(product) * alpha
    return (scaled + widened(addend) * beta if beta else scaled).astype(product.dtype)


def _batched(function: Callable[..., Tensor], rank: int) -> Row:
    """PyTorch also takes one example, without the axis of the batch."""
    return lambda x, *args: (
        function(x, *args) if x.ndim == rank else function(x.unsqueeze(0), *args).squeeze(0)
    )


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    margins = padding if isinstance(padding, str) else _pair(padding)
    if weight.shape[2:] == _pair(stride) == (1, 1) and groups == 1 and margins == (0, 0):
        # As a product, it reads the weight and writes its gradient in PyTorch's layout.
        pixels = x.permute(0, 2, 3, 1).contiguous()
        return linear(pixels, weight.flatten(1), bias).permute(0, 3, 1, 2)
    kernel = weight.permute(_TO_HWIO)
    return ops.conv2d(x, kernel, bias, _pair(stride), margins, _pair(dilation), groups)


def conv_transpose2d(
    x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Sizes | int
) -> Tensor:
    pairs = [each if isinstance(each, int) else _pair(each) for each in settings]
    return ops.conv_transpose2d(x, weight.permute(_TO_HWIO), bias, *pairs)  # type: ignore[arg-type]


def conv_transpose1d(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    (stride,), (padding,), (extra,), groups, (dilation,) = settings
    pairs = (1, stride), (0, padding), (0, extra), groups, (1, dilation)
    return conv_transpose2d(x.unsqueeze(2), weight.unsqueeze(2), bias, *pairs).squeeze(2)


@lowers("_weight_norm")
def weight_norm(direction: Tensor, length: Tensor, axis: int) -> Tensor:
    others = [each for each in range(direction.ndim) if each != axis]
    wide = widened(direction)
    norms = ops.norm(wide, 2, axes=others, keepdims=True) if others else wide.abs()
    return (wide * (length / norms)).astype(direction.dtype)


@lowers("batch_norm")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    def given(tensor: Tensor | None, default: float) -> Tensor:
        return x.new_full(x.shape[1:2], default, computed_in(x.dtype)) if tensor is None else tensor

    state = given(weight, 1), given(bias, 0), given(mean, 0), given(variance, 1)
    return ops.batch_norm(x, *state, training, momentum, eps)


@lowers("layer_norm")
def layer_norm(
    x: Tensor, shape: Sizes, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    if math.prod(shape) == 1:
        x = x - x  # its gradient is zero, where the kernel's would be rounding over sqrt(eps)
    return ops.layer_norm(x, x.new_ones(shape) if weight is None else weight, bias, eps)


@lowers("scaled_dot_product_attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
    dtype: DType,
) -> Tensor:
    queries, keys = q.shape[-2], k.shape[-2]
    if causal and queries != keys:
        # PyTorch lets the first query see one key, where we let the last see all.
        refuse(mask is not None, "a mask beside is_causal")
        mask, causal = ops.tril(q.new_ones((queries, keys), dtype="bool")), False
    if q.ndim != 4:  # PyTorch has no fused kernel for these, and works in float32
        q, k, v = map(widened, (q, k, v))
    return ops.attention(q, k, v, causal, dropout, scale, mask=mask).astype(dtype)


def _window(size: Sizes, stride: Sizes, padding: Sizes) -> list[tuple[int, int]]:
    return [_pair(size), _pair(stride or size), _pair(padding)]


def _overhang(x: Tensor, window: list[tuple[int, int]]) -> list[int]:
    """With `ceil_mode`, how far the last window reaches past the padding, as `pad` takes it."""
    amounts: list[int] = []
    for length, size, step, margin in zip(x.shape[2:], *window, strict=True):
        extra = -(length + 2 * margin - size) % step
        starts_inside = length + 2 * margin + extra - size < length + margin
        amounts = [0, extra if starts_inside else 0, *amounts]
    return amounts


def max_pool2d(
    x: Tensor, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Tensor:
    refuse(set(dilation) != {1}, "dilation")
    window = _window(size, stride, padding)
    if ceil_mode and any(amounts := _overhang(x, window)):
        x = ops.pad(x, amounts, value=-math.inf)
    return ops.max_pool2d(x, *window)


def avg_pool2d(
    x: Tensor,
    size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    window = _window(size, stride, padding)
    amounts = _overhang(x, window) if ceil_mode else [0] * 4
    if not any(amounts) and (counts_padding or not any(padding)) and divisor is None:
        return ops.avg_pool2d(x, *window)
    means = ops.avg_pool2d(ops.pad(widened(x), amounts), *window)
    if divisor is not None:
        return (means * (math.prod(window[0]) / divisor)).astype(x.dtype)
    # The same pooling of ones gives the share of each window that counts.
    rows, columns = window[2]
    ones = means.new_ones((1, 1, *x.shape[2:]))
    counted = ops.pad(ones, (columns, columns, rows, rows), value=float(counts_padding))
    return (means / ops.avg_pool2d(ops.pad(counted, amounts), *window[:2])).astype(x.dtype)


def max_pool1d(
    x: Tensor, size: Sizes, stride: Sizes, padding: Sizes, gaps: Sizes, ceil: bool
) -> Tensor:
    window = (1, *size), (1, *(stride or size)), (0, *padding)
    return max_pool2d(x.unsqueeze(2), *window, gaps, ceil).squeeze(2)


def _resizing(mode: str) -> Row:
    if mode == "nearest":
        return ops.interpolate
    return lambda x, size, corners, scales: ops.interpolate(x, size, scales, mode, corners)


@lowers("cross_entropy_loss")
def cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    smoothing: float,
) -> Tensor:
    options = {"reduction": _REDUCTIONS[reduction], "label_smoothing": smoothing}
    return ops.cross_entropy(logits, target, weight, ignore_index=ignored, **options)  # type: ignore[arg-type]


def _reduced(losses: Tensor, reduction: int, dtype: DType) -> Tensor:
    return (losses, losses.mean(), losses.sum())[reduction].astype(dtype)


@lowers("nll_loss_nd")
def nll_loss(
    scores: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    *,
    dtype: DType,
) -> Tensor:
    axis, counts = min(scores.ndim - 1, 1), target.ne(ignored)
    labels = ops.where(counts, target, 0).long()
    picked = ops.gather(scores, axis, labels.reshape((*labels.shape[:axis], 1, *labels.shape[1:])))
    shares = counts.astype(computed_in(dtype))
    if weight is not None:
        shares = shares * ops.index_select(weight, 0, labels.flatten()).reshape(labels.shape)
    losses = ops.where(counts, -widened(picked).reshape(labels.shape) * shares, 0)
    if _REDUCTIONS[reduction] == "mean":
        return (losses.sum() / shares.sum()).astype(dtype)
    return _reduced(losses, reduction, dtype)


@lowers("binary_cross_entropy")
def binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, *, dtype: DType
) -> Tensor:
    losses = ops.binary_cross_entropy(widened(x), widened(target), "none")
    return _reduced(losses if weight is None else losses * weight, reduction, dtype)


@lowers("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    positive_weight: Tensor | None,
    reduction: int,
    *,
    dtype: DType,
) -> Tensor:
    x, target = widened(x), widened(target)
    losses = ops.binary_cross_entropy_with_logits(x, target, "none")
    if positive_weight is not None:
        if_positive = ops.binary_cross_entropy_with_logits(x, x.new_ones(x.shape), "none")
        losses = losses + (widened(positive_weight) - 1) * target * if_positive
    return _reduced(losses if weight is None else losses * weight, reduction, dtype)


@lowers("mse_loss")
def mse_loss(x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return ops.mse_loss(x, target, _REDUCTIONS[reduction])


add_rows(
    {
        "matmul mm bmm": ops.matmul,
        "conv1d conv1d.padding": _batched(ops.conv1d, 3),
        "conv2d conv2d.padding": _batched(conv2d, 4),
        "conv_transpose1d": _batched(conv_transpose1d, 3),
        "conv_transpose2d.input": _batched(conv_transpose2d, 4),
        "group_norm": ops.group_norm,
        "rms_norm": ops.rms_norm,
        "max_pool1d": _batched(max_pool1d, 3),
        "max_pool2d": _batched(max_pool2d, 4),
        "avg_pool2d": _batched(avg_pool2d, 4),
        "adaptive_avg_pool2d": _batched(ops.adaptive_avg_pool2d, 4),
        "upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec": _resizing(
            "nearest"
        ),
        "upsample_linear1d.vec": _resizing("linear"),
        "upsample_bilinear2d.vec": _resizing("bilinear"),
        "upsample_trilinear3d.vec": _resizing("trilinear"),
    }
)
