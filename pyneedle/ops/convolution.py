"""Convolution. Each of its three products has the other two as its gradients."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd import autocasting
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import AccumulatingOp, Gradients, Op
from pyneedle.autograd.value import require_tensors
from pyneedle.ops.arguments import Ints, as_flag, as_ints, as_pair
from pyneedle.ops.casts import lowered
from pyneedle.ops.linalg import bias_gradient, precision_of
from pyneedle.ops.unary import through_relu
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import FLOAT32, DType, is_narrow

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["Conv", "conv", "conv1d", "conv2d", "conv_transpose2d"]

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)

Padding = Ints | str
"""Zeros on both sides of each axis, or "valid" for none, or "same" to keep the input's size."""


def _present(*tensors: Tensor | None) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not None]


class Conv(AccumulatingOp):
    """Cross-correlation of an NHWC input with a (KH, KW, Cin, Cout) weight, and an optional bias.

    With `nchw`, the input and the output are shown as NCHW, and stay channels-last in memory.
    `factors` is the dtype that autocast rounds the operands to.
    """

    def __init__(
        self,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        *,
        nchw: bool = False,
        relu: bool = False,
        factors: DType | None = None,
    ) -> None:
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        self.nchw, self.relu, self.factors = nchw, relu, factors
        self.options = _core.ConvOptions(
            as_pair("stride", stride),
            as_pair("padding", padding),
            as_pair("dilation", dilation),
            groups,
        )
        self.reads = ((1, OUTPUT), (0, OUTPUT), (OUTPUT,)) if relu else ((1,), (0,))

    def without_relu(self) -> Conv:
        settings = self.stride, self.padding, self.dilation, self.groups
        return Conv(*settings, nchw=self.nchw, factors=self.factors)

    def to_kernel(self, image: Array) -> Array:
        if image.ndim != 4:
            layout = "(N, C, H, W)" if self.nchw else "(N, H, W, C)"
            raise ValueError(f"conv needs an input of shape {layout}, but got {image.shape}")
        return image.permute(_TO_NHWC) if self.nchw else image

    def from_kernel(self, image: Array) -> Array:
        return image.permute(_TO_NCHW) if self.nchw else image

    def compute(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        precision = precision_of(self.factors)
        return self.from_kernel(
            _core.conv(self.to_kernel(x), weight, self.options, bias, self.relu, precision)
        )

    def gradient_onto(self, grad: Tensor, node: Node, so_far: Gradients) -> Gradients:
        if self.relu:
            grad = through_relu(grad, node)
        if not self.to_kernel(grad._array).is_contiguous:  # or each product would make its own copy
            grad = (
                grad.permute(_TO_NHWC).contiguous().permute(_TO_NCHW)
                if self.nchw
                else grad.contiguous()
            )
        for_x = for_weight = for_bias = None
        if node.needs(1):
            inputs = _present(node.input(0), grad, so_far[1])
            for_weight = ConvWeightGradient(self, node.input_shape(1))(*inputs)
        if node.needs(0):
            inputs = _present(grad, node.input(1), so_far[0])
            for_x = ConvInputGradient(self, node.input_shape(0))(*inputs)
        if node.needs(2):
            for_bias = bias_gradient(grad.permute(_TO_NHWC) if self.nchw else grad, node, so_far)
        return for_x, for_weight, for_bias


class _ConvGradient(Op):
    """A gradient of `conv` with the given shape, added to an optional third input."""

    reads = ((1,), (0,))

    def __init__(self, conv: Conv, shape: Shape) -> None:
        self.conv, self.shape = conv, shape


class ConvInputGradient(_ConvGradient):
    def compute(self, grad: Array, weight: Array, addend: Array | None = None) -> Array:
        conv = self.conv
        shape = [self.shape[axis] for axis in _TO_NHWC] if conv.nchw else self.shape
        if addend is not None:
            addend = conv.to_kernel(addend)
        settings = shape, conv.options, addend, precision_of(conv.factors)
        return conv.from_kernel(_core.conv_input_gradient(conv.to_kernel(grad), weight, *settings))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        for_grad = self.conv.without_relu()(grad, node.input(1)) if node.needs(0) else None
        for_weight = None
        if node.needs(1):
            for_weight = ConvWeightGradient(self.conv, node.input_shape(1))(grad, node.input(0))
        return for_grad, for_weight, grad


class ConvWeightGradient(_ConvGradient):
    def compute(self, x: Array, grad: Array, addend: Array | None = None) -> Array:
        conv = self.conv
        settings = self.shape, conv.options, addend, precision_of(conv.factors, FLOAT32)
        return _core.conv_weight_gradient(conv.to_kernel(x), conv.to_kernel(grad), *settings)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        for_grad = self.conv.without_relu()(node.input(0), grad) if node.needs(1) else None
        for_x = None
        if node.needs(0):
            for_x = ConvInputGradient(self.conv, node.input_shape(0))(node.input(1), grad)
        return for_x, for_grad, grad


def check_named_padding(padding: str, stride: Ints) -> None:
    if padding not in ("same", "valid"):
        raise ValueError(f'padding must be integers, "same" or "valid", not {padding!r}')
    if padding == "same" and set(as_ints(stride)) != {1}:
        raise ValueError(f'padding="same" needs a stride of 1, not {stride}')


def _margins(
    padding: Padding, weight: Tensor, stride: Ints, dilation: Ints
) -> tuple[Ints, tuple[int, ...]]:
    """The padding for the kernel, and how many leading rows and columns of its output to drop.

    The kernel pads both sides alike. Where "same" needs an odd number of zeros, the extra one
    belongs at the end, as in PyTorch: so both sides get it, and the first output is surplus.
    """
    if not isinstance(padding, str):
        return padding, ()
    check_named_padding(padding, stride)
    if padding == "valid":
        return 0, ()
    require_tensors("conv", weight)
    if weight.ndim != 4:
        raise ValueError(f"conv needs a weight of shape (KH, KW, Cin, Cout), not {weight.shape}")
    totals = [gap * (weight.shape[i] - 1) for i, gap in enumerate(as_pair("dilation", dilation))]
    return [(total + 1) // 2 for total in totals], tuple(total % 2 for total in totals)


def conv(a: Tensor, b: Tensor, stride: Ints = 1, padding: Padding = 1) -> Tensor:
    """needle's conv: an NHWC input, and a padding that defaults to 1."""
    margins, surplus = _margins(padding, b, stride, 1)
    factors = autocasting.dtype_for("conv", a, b)
    result = Conv(stride, margins, factors=factors)(lowered(a, factors), b)
    return result[:, surplus[0] :, surplus[1] :] if any(surplus) else result


def as_single(name: str, value: Ints) -> int:
    """A setting of a 1-D conv, which may stand in a tuple."""
    if len(values := as_ints(value)) != 1:
        raise ValueError(f"a 1-D conv's {name} must be one integer, not {value!r}")
    return values[0]


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    relu: bool = False,
) -> Tensor:
    """Conv of an (N, C, L) input with a (Cout, Cin / groups, K) weight, as an image of one row.

    That is PyTorch's layout, since no check of shapes could tell it from its reverse.
    """
    require_tensors("conv1d", x, weight)
    if x.ndim != 3 or weight.ndim != 3 or x.shape[1] != weight.shape[1] * groups:
        raise ValueError(
            "conv1d needs an input (N, Cin, L) and a weight (Cout, Cin / groups, K), but got "
            f"{x.shape} and {weight.shape} with groups={groups}"
        )
    image, kernel = x.unsqueeze(2), weight.permute(2, 1, 0).unsqueeze(0)
    steps, gaps = (1, as_single("stride", stride)), (1, as_single("dilation", dilation))
    if isinstance(padding, str):
        check_named_padding(padding, stride)
    else:
        padding = (0, as_single("padding", padding))
    result = conv2d(image, kernel, bias, steps, padding, gaps, groups, relu)
    return result.reshape((*result.shape[:2], result.shape[3]))


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    relu: bool = False,
) -> Tensor:
    """Conv of an NCHW input with a (KH, KW, Cin / groups, Cout) weight."""
    margins, surplus = _margins(padding, weight, stride, dilation)
    parameters, relu = [weight, *_present(bias)], as_flag("relu", relu)
    factors = autocasting.dtype_for("conv", x, *parameters)
    op = Conv(stride, margins, dilation, groups, nchw=True, relu=relu, factors=factors)
    result = op(lowered(x, factors), *parameters)
    return result[:, :, surplus[0] :, surplus[1] :] if any(surplus) else result


def conv_transpose2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of `conv2d`: an NCHW input, and a (KH, KW, Cout / groups, Cin) weight."""
    require_tensors("a transposed conv", x, weight)
    if x.ndim != 4 or weight.ndim != 4 or x.shape[1] != weight.shape[3]:
        raise ValueError(
            "a transposed conv needs an input (N, Cin, H, W) and a weight "
            f"(KH, KW, Cout / groups, Cin), but got {x.shape} and {weight.shape}"
        )
    if isinstance(padding, str):
        raise ValueError(f"a transposed conv's padding must be integers, not {padding!r}")
    steps, margins = as_pair("stride", stride), as_pair("padding", padding)
    extras, gaps = as_pair("output_padding", output_padding), as_pair("dilation", dilation)
    if not all(0 <= extra < step for extra, step in zip(extras, steps, strict=True)):
        raise ValueError(f"output_padding {extras} must be at least 0 and below the stride {steps}")
    image = tuple(
        (x.shape[2 + i] - 1) * steps[i]
        + (weight.shape[i] - 1) * gaps[i]
        + (1 + extras[i] - 2 * margins[i])
        for i in range(2)
    )
    if min(image) < 1:
        raise ValueError(
            f"a transposed conv of an image of size {x.shape[2:]} with padding {margins} would "
            f"give one of size {image}"
        )
    channels = weight.shape[2] * groups
    if bias is not None and bias.shape != (channels,):
        raise ValueError(f"a bias of shape {bias.shape} does not fit {channels} channels")
    factors = autocasting.dtype_for("conv", x, weight, *_present(bias))
    forward = Conv(stride, padding, dilation, groups, nchw=True, factors=factors)
    op, x = ConvInputGradient(forward, (x.shape[0], channels, *image)), lowered(x, factors)
    if bias is None:
        return op(x, weight)
    offsets = bias.reshape((channels, 1, 1))
    if is_narrow(x.dtype):  # as an addend, the bias joins the sums before they are rounded
        return op(x, weight, offsets.broadcast_to(op.shape))
    return op(x, weight) + offsets
