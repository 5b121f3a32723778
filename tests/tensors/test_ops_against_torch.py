"""Every op's value and derivatives against PyTorch in float64. A new op needs only a row."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings, strategies as st
from support import LAYOUTS, assert_close, exact, tensor_in_layout, without_noise

import pyneedle as ndl


class Row(NamedTuple):
    # One word for each input. A digit is an extent. A letter is a drawn extent, the same wherever
    # it stands: a capital is never zero. After "~", axes may also be dropped or be of length one.
    shapes: str
    ours: Callable
    theirs: Callable | None = None  # if it is spelled differently
    positive: bool = False  # whether ordinary inputs must be
    twice: bool = True  # whether it must have a second derivative
    finite: tuple[int, ...] = ()  # inputs that never hold NaN or infinity; see docs/tensors.md


def whole(like, *shape, below):
    """Indices, with repeats, in the library of `like`."""
    values = np.random.default_rng(0).integers(max(below, 1), size=shape)
    return torch.tensor(values) if torch.is_tensor(like) else ndl.Tensor(values)


def dilated(a):
    result = a.new_zeros(a.shape[0] * 3, a.shape[1], a.shape[2] * 3)
    result[::3, :, ::3] = a
    return result


def weighted(parts):
    """One tensor that depends on all parts but the first, each differently."""
    return sum((part * at).sum() for at, part in enumerate(parts) if at or len(parts) == 1)


def assigned(a, index, value):
    result = a.clone()
    result[index] = value
    return result


def as_probability(a):
    """PyTorch refuses NaN here. Infinities give exactly 0 and 1."""
    return a.masked_fill(a.ne(a), 0).sigmoid()


def binary_cross_entropy(p, target):
    """PyTorch's own adds 1e-12 to p in its second derivative, so it serves only near 0 and 1."""
    if (p * (1 - p) < 1e-6).any():
        return F.binary_cross_entropy(p, target)
    return -(target * p.log() + (1 - target) * (-p).log1p()).mean()


def lstm_states(projected, weight, h, c):
    states, last = ndl.lstm(projected, weight, h, c)
    return ndl.cat([states, ndl.stack(last)])


def lstm_by_steps(projected, weight, h, c):
    states = []
    for step in projected:
        i, f, g, o = (step + h @ weight).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        states.append(h)
    return torch.stack([*states, h, c])


def batch_norm(x, weight, bias):
    if torch.is_tensor(x):
        return F.batch_norm(x, None, None, weight, bias, training=True)
    return ndl.batch_norm(x, weight, bias, ndl.zeros_like(bias), ndl.ones_like(bias))


def same_name(shapes, name, *options, **settings):
    """A row for a function that `torch.nn.functional` has too."""
    ours, theirs = getattr(ndl, name), getattr(F, name)
    return Row(shapes, lambda *x: ours(*x, *options), lambda *x: theirs(*x, *options), **settings)


UNARY = ("exp", "tanh", "sigmoid", "relu", "abs", "sin", "cos", "erf", "clone", "contiguous")
AXES = {"all": (0, 1, 2), "first": 0, "last": -1, "outer": (2, 0)}

TABLE = {
    **{name: Row("~ab", operator.methodcaller(name)) for name in UNARY},
    **{
        name: Row("~ab", operator.methodcaller(name), positive=True)
        for name in ("log", "log1p", "sqrt")
    },
    "negate": Row("~ab", operator.neg),
    **{
        name: Row("~abc ~abc", getattr(operator, name))
        for name in ("add", "sub", "mul", "truediv", "lt", "le", "gt", "ge")
    },
    **{
        name: Row("~ab ~ab", lambda a, b, name=name: getattr(a, name)(b))
        for name in ("eq", "ne", "maximum", "minimum")
    },
    "pow": Row("~ab ~ab", operator.pow, positive=True),
    "scalars": Row("~ab", lambda a: (2 - (a + 1.5) * 3 - 1) / 4),
    "scalar_over": Row("~ab", lambda a: 3 / a),
    **{f"pow_{n}": Row("~ab", lambda a, n=n: a**n) for n in (0, 1, 2, 3, 5.0, -1)},
    **{f"pow_{n}": Row("~ab", lambda a, n=n: a**n, positive=True) for n in (0.5, -0.5, -1.5)},
    **{f"{n}_pow": Row("~ab", lambda a, n=n: n**a, positive=True) for n in (0, 1, 2.5)},
    "maximum_scalar": Row("ab", lambda a: ndl.maximum(1, a), lambda a: a.maximum(a.new_ones(()))),
    "clip": Row("~ab", lambda a: a.clip(-1, 0.5)),
    "clip_below": Row("~ab", lambda a: a.clip(min=0)),
    "clip_tensors": Row("ab ~ab ~ab", lambda a, low, high: a.clip(low, high)),
    "where": Row(
        "~ab ~ab ~ab", lambda c, a, b: ndl.where(c > 0, a, b), lambda c, a, b: a.where(c > 0, b)
    ),
    "masked_fill": Row("ab ~ab", lambda a, c: a.masked_fill(c > 0, 2)),
    **{
        f"{name}_{which}": Row(
            shapes,
            operator.methodcaller(name, dim=axes, keepdim=which == "last"),
            operator.methodcaller(theirs, dim=axes, keepdim=which == "last"),
        )
        for name, theirs, shapes in (
            ("sum", "sum", "abc"),
            ("mean", "mean", "abc"),
            ("var", "var", "abc"),
            ("std", "std", "abc"),
            ("logsumexp", "logsumexp", "abc"),
            ("amax", "amax", "ABC"),
            ("amin", "amin", "ABC"),
        )
        for which, axes in AXES.items()
    },
    "max_along": Row("aBc", lambda a: a.max(dim=1).values),
    "min_along": Row("aB", lambda a: a.min(-1, True)[0]),
    "sum_everything": Row("~ab", lambda a: a.sum()),
    "var_biased": Row("ab", lambda a: a.var(1, correction=0)),
    "argmax": Row("aBc", lambda a: a.argmax(1)),
    "argmin": Row("AB", lambda a: a.argmin(keepdim=True)),
    "any": Row("ab", lambda a: (a > 1).any(1)),
    "all": Row("ab", lambda a: a.all()),
    "reshape": Row("abc", lambda a: a.reshape(a.shape[1], a.shape[0] * a.shape[2])),
    "flatten": Row("abc", lambda a: a.flatten(1)),
    "squeeze": Row("a1c", lambda a: a.squeeze().unsqueeze(-1)),
    "transpose": Row("abc", lambda a: a.transpose(0, -1)),
    "permute": Row("abc", lambda a: a.permute(2, 0, 1)),
    "broadcast_to": Row("~ab ab", lambda a, b: a.broadcast_to((2, *b.shape))),
    "slice": Row("Abc", lambda a: a[-1, None, 1:, ::2]),
    "flip": Row("abc", lambda a: a.flip((0, 2))),
    "dilate": Row("abc", lambda a: ndl.dilate(a, (0, 2), 2), dilated),
    "undilate": Row("abc", lambda a: ndl.undilate(a, (0, 2), 2), lambda a: a[::3, :, ::3]),
    "stack": Row(
        "ab ab", lambda a, b: ndl.stack([a, b, a], 1), lambda a, b: torch.stack([a, b, a], 1)
    ),
    "cat": Row("ab ac", lambda a, b: ndl.cat([a, b, a], -1), lambda a, b: torch.cat([a, b, a], -1)),
    "split": Row("aBc", lambda a: weighted(a.unbind(1))),
    "chunk": Row("ab", lambda a: weighted(a.chunk(3, dim=1))),
    "pick": Row("aBc", lambda a: a[:, whole(a, 2, 3, below=a.shape[1])]),
    "mask": Row("abc ab", lambda a, c: a[c > 0]),
    "gather": Row("aB", lambda a: a.gather(1, whole(a, a.shape[0] // 2, 5, below=a.shape[1]))),
    "embedding": Row(
        "Ab c",
        lambda w, c: ndl.embedding(w, whole(w, 2, len(c), below=len(w))),
        lambda w, c: w[whole(w, 2, len(c), below=len(w))],
    ),
    "assign": Row("aB ~a", lambda a, v: assigned(a, (slice(None), -1), v)),
    "assign_masked": Row("ab ab", lambda a, c: assigned(a, c > 0, 2)),
    "matmul": Row("ab bc", operator.matmul),
    "matmul_batched": Row("d1ab ebc", operator.matmul),
    "matmul_by_matrix": Row("dab bc", operator.matmul),
    "matmul_of_matrix": Row("ab dbc", operator.matmul),
    "matmul_by_vector": Row("dab b", operator.matmul),
    "matmul_of_vector": Row("b dbc", operator.matmul),
    "dot": Row("b b", operator.matmul),
    "linear": Row("dab bc c", ndl.linear, lambda x, w, b: x @ w + b),
    "linear_relu": Row(
        "ab bc c", lambda *inputs: ndl.linear(*inputs, True), lambda x, w, b: F.relu(x @ w + b)
    ),
    **{
        f"{name}_{axis}": Row("abc", operator.methodcaller(name, dim=axis))
        for name in ("softmax", "log_softmax")
        for axis in (0, -1)
    },
    "gelu": same_name("~ab", "gelu"),
    "gelu_tanh": Row("~ab", lambda a: ndl.gelu(a, "tanh"), lambda a: F.gelu(a, approximate="tanh")),
    "silu": same_name("~ab", "silu"),
    **{name: same_name("ab ab", name) for name in ("mse_loss", "binary_cross_entropy_with_logits")},
    "l1_loss": same_name("ab ab", "l1_loss"),
    "binary_cross_entropy": Row(
        "ab ab",
        lambda a, b: ndl.binary_cross_entropy(as_probability(a), as_probability(b)),
        lambda a, b: binary_cross_entropy(as_probability(a), as_probability(b)),
    ),
    "cross_entropy": Row(
        "aB",
        lambda a: ndl.cross_entropy(a, whole(a, len(a), below=a.shape[1])),
        lambda a: F.cross_entropy(a, whole(a, len(a), below=a.shape[1])),
    ),
    "cross_entropy_ignoring": Row(
        "aB",
        lambda a: ndl.cross_entropy(a, whole(a, len(a), below=a.shape[1]), ignore_index=1),
        lambda a: F.cross_entropy(a, whole(a, len(a), below=a.shape[1]), ignore_index=1),
        finite=(0,),
    ),
    "layer_norm": Row(
        "abC C C",
        ndl.layer_norm,
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        finite=(1,),
    ),
    "batch_norm": Row("aB32 B B", batch_norm, finite=(1,)),
    "attention": Row(
        "abD aCD aCE",
        ndl.attention,
        F.scaled_dot_product_attention,
        twice=False,
    ),
    "lstm": Row("Ab8 28 b2 b2", lstm_states, lstm_by_steps, twice=False),
    "conv2d": Row(
        "a4B5 2326 6",
        lambda x, w, b: ndl.conv2d(x, w, b, stride=2, padding=1, groups=2),
        lambda x, w, b: F.conv2d(x, w.permute(3, 2, 0, 1), b, stride=2, padding=1, groups=2),
    ),
    "conv_transpose2d": Row(
        "aB32 23CB C",
        lambda x, w, b: ndl.conv_transpose2d(x, w, b, stride=2),
        lambda x, w, b: F.conv_transpose2d(x, w.permute(3, 2, 0, 1), b, stride=2),
        finite=(1,),
    ),
    "max_pool2d": same_name("aB54", "max_pool2d", 3, 2, 1),
    "avg_pool2d": same_name("aB54", "avg_pool2d", 3, 2, 1),
    "adaptive_avg_pool2d": same_name("aB54", "adaptive_avg_pool2d", 3),
}

# 17 is past a vector's width, so that a kernel's main loop and its tail both run.
EXTENTS = (3, 2, 1, 4, 17)
SPECIAL = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5)


@st.composite
def shapes_for(draw, words, empty):
    extents = {digit: int(digit) for digit in "123456789"}
    letters = sorted(set(words) - set(extents) - set("~ "))
    extents |= {letter: draw(st.sampled_from(EXTENTS)) for letter in letters}
    if empty and (candidates := [letter for letter in letters if letter.islower()]):
        extents[draw(st.sampled_from(candidates))] = 0
    shapes = []
    for word in words.split():
        shape = [extents[letter] for letter in word.lstrip("~")]
        if word.startswith("~") and draw(st.booleans()):
            shape = [
                draw(st.sampled_from((n, 1))) for n in shape[draw(st.integers(0, len(shape))) :]
            ]
        shapes.append(tuple(shape))
    return shapes


def leaf(shape, layout, rng, *, positive=False, special=False):
    values = rng.standard_normal(math.prod(shape) + sum(shape) + 1)
    if positive and not special:
        values = np.abs(values) + 0.1
    if special:
        chosen = rng.random(values.size) < rng.choice((0.05, 0.3, 0.9))
        values[chosen] = rng.choice(SPECIAL, chosen.sum())
    if layout in LAYOUTS:
        return tensor_in_layout(values[: math.prod(shape)].reshape(shape), layout)
    # Every step moves by one element, or by none along every other axis.
    strides = [1 if layout == "overlapping" else axis % 2 for axis in range(len(shape))]
    tensor = exact(values)
    tensor._array = tensor._array.as_strided(shape, strides, 1)
    return tensor


layouts = st.sampled_from((*LAYOUTS, "broadcast", "overlapping"))


def assert_gradients_close(inputs, expected):
    for tensor, gradient in zip(inputs, expected, strict=True):
        zeros = np.zeros(tensor.shape)
        assert_close(
            zeros if tensor.grad is None else tensor.grad,
            zeros if gradient is None else without_noise(gradient),
        )


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("kind", ["ordinary", "special", "empty"])
@pytest.mark.parametrize("name", TABLE)
@settings(max_examples=12)
@given(data=st.data())
def test_value_and_derivatives(name, kind, data):
    row = TABLE[name]
    rng = np.random.default_rng(data.draw(st.integers(0, 2**16)))
    special = [kind == "special" and at not in row.finite for at in range(len(row.shapes.split()))]
    inputs = [
        leaf(shape, data.draw(layouts), rng, positive=row.positive, special=special[at])
        for at, shape in enumerate(data.draw(shapes_for(row.shapes, kind == "empty")))
    ]
    references = [torch.tensor(tensor.numpy(), requires_grad=True) for tensor in inputs]
    result, expected = row.ours(*inputs), (row.theirs or row.ours)(*references)
    assert result.dtype == expected.detach().numpy().dtype
    assert_close(result, expected)
    assert result.requires_grad == expected.requires_grad
    # Of equal values, PyTorch's deviation may be a rounding error, and its gradient is then noise.
    is_noise = name.startswith("std") and ((expected > 0) & (expected < 1e-12)).any()
    if is_noise or not result.requires_grad:
        return

    seed = leaf(result.shape, data.draw(layouts), rng)
    their_seed = torch.tensor(seed.numpy(), requires_grad=True)
    first = torch.autograd.grad(
        expected, references, their_seed, retain_graph=True, allow_unused=True
    )
    result.backward(seed, retain_graph=True)
    assert_gradients_close(inputs, first)
    # Where values are not finite, the order of the products decides which second derivatives are.
    if kind == "special" or not expected.isfinite().all():
        return

    result.backward(seed, create_graph=True, accumulate=False)
    assert_gradients_close(inputs, first)
    reached = [at for at, gradient in enumerate(first) if gradient is not None]
    weights = {at: rng.standard_normal(inputs[at].shape) for at in reached}
    total = sum((inputs[at].grad * exact(weights[at])).sum() for at in reached)
    for tensor in (*inputs, seed):
        tensor.grad = None
    try:
        total.backward()
    except NotImplementedError as error:
        assert not row.twice
        assert "has no second derivative" in str(error)
        return
    first = torch.autograd.grad(
        expected, references, their_seed, create_graph=True, allow_unused=True
    )
    their_total = sum(
        (first[at] * torch.tensor(weights[at], requires_grad=True)).sum() for at in reached
    )
    second = torch.autograd.grad(their_total, [*references, their_seed], allow_unused=True)
    # There is none at a kink, such as the standard deviation of equal values.
    if not any(gradient is not None and gradient.isnan().any() for gradient in second):
        assert_gradients_close([*inputs, seed], second)


def op_names(node):
    if node is None or node.op is None:
        return set()
    return {type(node.op).__name__}.union(*map(op_names, node.parents))


@pytest.mark.parametrize("name", TABLE)
def test_a_write_before_backward_names_the_op_or_changes_no_gradient(name):
    row = TABLE[name]
    shapes = [
        [int(letter) if letter.isdigit() else 4 for letter in word.lstrip("~")]
        for word in row.shapes.split()
    ]

    def forward():
        rng = np.random.default_rng(0)
        inputs = [leaf(shape, "contiguous", rng, positive=row.positive) for shape in shapes]
        return inputs, row.ours(*inputs)

    untouched, result = forward()
    if not result.requires_grad:
        assert result.op is None
        return
    result.backward()
    expected = [
        None if tensor.grad is None else torch.tensor(tensor.grad.numpy()) for tensor in untouched
    ]
    for victim in range(len(shapes) + 1):
        inputs, result = forward()
        names = op_names(result._node)
        memory = [*inputs, result][victim]._array
        memory.as_strided((memory.buffer_bytes // 8,), (1,), 0).assign(-7)
        try:
            result.backward()
        except RuntimeError as error:
            assert any(f"gradient of {op} needs" in str(error) for op in names)
        else:
            assert_gradients_close(inputs, expected)
