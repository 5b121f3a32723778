"""Padding, repeating, rolling, triangles, resizing and einsum, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn

import pyneedle as ndl
from pyneedle import nn


def case(name, *shapes, arguments=(), **options):
    """Calls the function of that name in either library."""

    def call(functions, *tensors):
        if name == "einsum":
            return functions.einsum(*arguments, *tensors)
        function = getattr(functions, name, None) or getattr(type(tensors[0]), name, None)
        return (function or getattr(F, name))(*tensors, *arguments, **options)

    label = " ".join(map(str, (name, *shapes, *arguments, *options.values())))
    return pytest.param(call, shapes, id=label)


def padded(shape, amounts, **options):
    return case("pad", shape, arguments=[amounts], **options)


def summed(equation, *shapes):
    return case("einsum", *shapes, arguments=[equation])


IMAGES = (2, 3, 5, 7)
CASES = [
    padded(IMAGES, (1, 2, 3, 0, 0, 1)),
    padded((4,), (2, -1), value=1.5),
    padded((0, 3), (1, 1, 1, 0)),
    *(
        padded(IMAGES, amounts, mode=mode)
        for mode in ("reflect", "replicate", "circular")
        for amounts in ((2, 1, 4, 3), (3, -1, -2, 1))
    ),
    padded((2, 3, 5), (4, -3), mode="reflect"),
    padded((2, 3, 1), (4, 2), mode="replicate"),
    padded((1, 2, 3, 2, 4), (1, 4, 2, 0, 1, 1), mode="circular"),
    case("repeat", (3, 4), arguments=[(2, 1, 3)]),
    case("repeat", (), arguments=[(2, 3)]),
    case("repeat", (3, 4), arguments=[(0, 2)]),
    case("repeat", (2, 1, 2, 3, 2), arguments=[(2, 2, 3, 2, 2)]),
    case("repeat_interleave", IMAGES, arguments=[3], dim=1),
    case("repeat_interleave", (3, 4), arguments=[2]),
    case("expand", (3, 1), arguments=[(2, -1, 4)]),
    case("roll", IMAGES, arguments=[(2, -9, 1), (2, 3, -2)]),
    case("roll", (3, 4), arguments=[5]),
    case("roll", (0, 4), arguments=[(1, 4)], dims=(0, 1)),
    *(case(name, IMAGES, diagonal=at) for name in ("tril", "triu") for at in (-9, -1, 0, 2, 9)),
    case("tril", (0, 3)),
    case("triu", (3, 0)),
    case("diagonal", IMAGES, offset=-1, dim1=3, dim2=1),
    case("diagonal", (3, 4), offset=5),
    case("interpolate", IMAGES, scale_factor=2),
    case("interpolate", IMAGES, scale_factor=(2.1, 1.1)),
    case("interpolate", IMAGES, size=(15, 7)),
    case("interpolate", IMAGES, size=(11, 4)),
    case("interpolate", IMAGES, scale_factor=(1.7, 2.5)),
    case("interpolate", (0, 3, 4, 4), size=5, mode="bilinear"),
    case("interpolate", (1, 2, 3, 2, 4), scale_factor=2),
    case("interpolate", (2, 3, 7), scale_factor=0.6),
    *(
        case("interpolate", shape, mode=mode, align_corners=corners, **target)
        for corners in (False, True)
        for shape, mode, target in [
            ((2, 3, 7), "linear", {"scale_factor": 1.7}),
            (IMAGES, "bilinear", {"scale_factor": 2}),
            (IMAGES, "bilinear", {"scale_factor": 1.1}),
            (IMAGES, "bilinear", {"size": (1, 16)}),
            ((1, 2, 3, 1, 4), "trilinear", {"size": (2, 3, 5)}),
        ]
    ),
    summed("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    summed("ij, jk", (3, 4), (4, 5)),
    summed("bA", (3, 4)),
    summed("ii", (4, 4)),
    summed("iji->ji", (3, 2, 3)),
    summed("iii,j->ij", (3, 3, 3), (2,)),
    summed("bi,ib->b", (3, 5), (5, 3)),
    summed("i,i->", (5,), (5,)),
    summed(",i->i", (), (5,)),
    summed("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    summed("i...,i...->i", (3, 2, 4), (3, 4)),
    summed("ij,jk->ik", (3, 1), (4, 5)),
    summed("ij,jk->ik", (3, 0), (0, 5)),
    summed("abcd,edc->ea", (2, 3, 4, 5), (6, 5, 4)),
    summed("bn,anm,bm->ba", (2, 5), (3, 5, 4), (2, 4)),
    summed("ij,kl,jk,li->", (2, 3), (4, 5), (3, 4), (5, 2)),
]
each_case = pytest.mark.parametrize(("call", "shapes"), CASES)


def operands(shapes, dtype):
    return [randn(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


@each_case
def test_values_and_gradients(call, shapes):
    for layout, dtype in zip(LAYOUTS, ["float64", *["float32"] * 4], strict=True):
        assert_matches_torch(
            lambda *tensors: call(ndl, *tensors),
            lambda *tensors: call(torch, *tensors),
            *operands(shapes, dtype),
            layout=layout,
        )


@each_case
def test_second_derivatives(call, shapes):
    arrays = operands(shapes, "float64")
    ours = [exact(array) for array in arrays]
    call(ndl, *ours).sin().sum().backward(create_graph=True)
    slope, ours[0].grad = ours[0].grad, None
    (slope * slope).sum().backward(accumulate=False)

    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    # The squares keep the gradient of an empty result in the graph.
    loss = call(torch, *theirs).sin().sum() + 0 * theirs[0].square().sum()
    (slope,) = torch.autograd.grad(loss, theirs[0], create_graph=True)
    assert_close(ours[0].grad, torch.autograd.grad((slope * slope).sum(), theirs[0])[0])


@each_case
def test_a_captured_step_gives_the_eager_gradient(call, shapes):
    def gradient(*tensors):
        ndl.checkpoint(lambda *inner: call(ndl, *inner).sin(), *tensors).sum().backward()
        result, tensors[0].grad = tensors[0].grad, None
        return result

    tensors = [exact(array) for array in operands(shapes, "float32")]
    assert_close(ndl.capture(gradient)(*tensors), gradient(*tensors).numpy())


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64"])
def test_other_dtypes_are_kept(dtype):
    values = (np.arange(12).reshape(3, 4) % 5).astype(dtype)
    x = exact(values, requires_grad=False)
    for result, expected in [
        (x.tril(), np.tril(values)),
        (x.triu(1), np.triu(values, 1)),
        (ndl.pad(x, (1, 2), value=1), np.pad(values, ((0, 0), (1, 2)), constant_values=1)),
        (x.repeat(2, 2), np.tile(values, (2, 2))),
        (x.roll(1, 0), np.roll(values, 1, 0)),
        (ndl.einsum("ij,ij->ji", x, x), (values * values).T),
    ]:
        np.testing.assert_array_equal(result.numpy(), expected, strict=True)


@pytest.mark.parametrize("shape", [(40_001,), (3, 20_000), (9, 700, 3), (4, 5, 6, 170)])
def test_lines_that_span_several_tasks(shape):
    values = randn(*shape)
    x = exact(values)
    for axis, extent in enumerate(shape):
        assert_close(x.roll(extent // 3, axis), np.roll(values, extent // 3, axis), 0)
        margins = [(extent - 1, 2) if at == axis else (0, 0) for at in range(len(shape))]
        amounts = [amount for sides in margins[::-1] for amount in sides]
        modes = {
            "constant": "constant",
            "reflect": "reflect",
            "replicate": "edge",
            "circular": "wrap",
        }
        for ours, theirs in modes.items():
            assert_close(ndl.pad(x, amounts, ours), np.pad(values, margins, theirs), 0)


def test_a_triangle_drops_the_values_that_are_not_finite():
    assert (ndl.ones(2, 2) * -np.inf).triu(1).tolist() == [[0, -np.inf], [0, 0]]


@pytest.mark.parametrize("channels", [3, 6, 21])
@pytest.mark.parametrize("size", [(40, 50), (3, 4), (18, 22)])
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_resizing_channels_last_images(mode, size, channels):
    def resized(functions):
        return lambda x: functions.interpolate(x.permute(0, 3, 1, 2), size, mode=mode).permute(
            0, 2, 3, 1
        )

    assert_matches_torch(resized(ndl), resized(F), randn(2, 9, 11, channels))


def test_nearest_resizes_bytes():
    values = np.arange(250, 256, dtype="uint8").reshape(1, 1, 2, 3)
    result = ndl.interpolate(exact(values), scale_factor=2).numpy()
    np.testing.assert_array_equal(result, values.repeat(2, 2).repeat(2, 3), strict=True)


def test_upsampling_and_padding_keep_channels_last_memory():
    x = ndl.Tensor(randn(2, 5, 7, 3)).permute(0, 3, 1, 2)
    for result in (nn.Upsample(scale_factor=2)(x), ndl.pad(x, (1, 1, 1, 1))):
        assert result.permute(0, 2, 3, 1)._array.is_contiguous


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ndl.pad(x, (1, 2, 3)), "two amounts"),
        (lambda x: ndl.pad(x, (4, 0), "reflect"), "at least 5 elements"),
        (lambda x: ndl.pad(x, (1, 0), "mirror"), "mode must be"),
        (lambda x: ndl.pad(x, (1, 0), "circular", 2), "takes no value"),
        (lambda x: ndl.pad(x, (-3, -2)), "crops more"),
        (lambda x: x.repeat(2, 2), "a count for each axis"),
        (lambda x: x.repeat(1, 1, -1), "negative"),
        (lambda x: x.roll((1, 2), 0), "one shift for each axis"),
        (lambda x: x[0, 0].tril(), "two axes"),
        (lambda x: ndl.interpolate(x), "one of size and scale_factor"),
        (lambda x: ndl.interpolate(x, 3, mode="bilinear"), "2 more axes"),
        (lambda x: ndl.interpolate(x, (3, 3)), "does not fit"),
        (lambda x: ndl.interpolate(x, scale_factor=0.1), "cannot resize"),
        (lambda _: nn.Upsample(3, mode="bicubic"), "mode must be"),
        (lambda _: nn.Upsample(3, align_corners=True), "no meaning"),
        (lambda x: ndl.einsum("ij", x), "has 3 axes"),
        (lambda x: ndl.einsum("ijk,k", x), "names 2 operands"),
        (lambda x: ndl.einsum("iij", x), "'i' different lengths"),
        (lambda x: ndl.einsum("ijk->ix", x), "no operand has it"),
        (lambda x: ndl.einsum("i..k", x), "must be letters"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(ndl.ones(2, 3, 4))
