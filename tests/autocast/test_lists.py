"""The dtype that each op gives under autocast, against PyTorch's on a CPU and on a fake GPU."""

import contextlib
import itertools
import threading
import types
import warnings

import pytest
import torch
from precision_support import each_narrow, name_of
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional

import pyneedle as ndl
from pyneedle import nn
from pyneedle.autograd import autocasting

# x and y are (4, 4), v is (4,), and image and cube have four and five axes of 4. Those are all in
# the dtype under test. The weights w, b and filters are float32. PyTorch spells some otherwise.
CALLS = [
    *("x @ y", "x @ w", "w.T @ x", "v @ v", "x @ v", "F.linear(x, w, b)"),
    *("F.conv2d(image, filters, b)", "F.conv_transpose2d(image, filters, b)"),
    *("F.conv1d(x.unsqueeze(0), w.unsqueeze(2), b)", "F.conv2d(image, filters, padding='same')"),
    ("F.attention(image, image, filters)", "F.scaled_dot_product_attention(image, image, filters)"),
    *("F.einsum('ij,jk', x, w)", "F.einsum('ij,ij->i', x, y)", "F.einsum('ij,ij->ij', x, y)"),
    *("F.einsum('ij->i', x)", "F.einsum('ij,jk,kl', x, y, w)"),
    *(f"F.{name}(x, y)" for name in ("mse_loss", "l1_loss", "binary_cross_entropy_with_logits")),
    *("F.cross_entropy(x, ids)", "F.cross_entropy(x, y)", "F.binary_cross_entropy(x, y)"),
    *(f"F.pad(image, (1, 1, 1, 1), '{mode}')" for mode in ("constant", "reflect", "replicate")),
    *(f"F.pad(cube, (1,) * 6, '{mode}')" for mode in ("circular", "reflect", "replicate")),
    ("F.layer_norm(x, b, b)", "F.layer_norm(x, (4,), b, b)"),
    ("F.batch_norm(x, b, b, b + 0, b + 0)", "F.batch_norm(x, None, None, b, b, True)"),
    *("F.rms_norm(x, (4,), b)", "F.rms_norm(x, (4,))", "F.group_norm(x, 2, b, b)"),
    ("F.embedding(x, ids)", "F.embedding(ids, x)"),
    *(f"x.{name}()" for name in ("exp", "log", "log1p", "sqrt", "rsqrt", "square", "abs", "sin")),
    *(f"x.{name}()" for name in ("cos", "erf", "tanh", "sigmoid", "relu", "floor", "sign")),
    *(f"x.{name}(0)" for name in ("sum", "mean", "var", "std", "amax", "logsumexp", "cumsum")),
    *(f"F.{name}(x)" for name in ("gelu", "silu", "relu6", "leaky_relu", "dropout", "tril")),
    *(f"F.{name}(image, 2)" for name in ("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d")),
    *(f"F.interpolate(image, scale_factor=2, mode='{mode}')" for mode in ("nearest", "bilinear")),
    *(f"x.norm({p})" for p in ("", 0, 1, 3, "float('inf')")),
    *("x.softmax(0)", "x.log_softmax(0)", "x.sum(dtype=x.dtype)", "x.softmax(0, dtype=x.dtype)"),
    *("x**2", "x**y", "2**x", "x + w", "x * 2", "x / y", "x.clamp(0, 1)", "F.maximum(x, w)"),
    *("F.cat([x, w])", "F.stack([x, y])", "F.where(x > 0, x, w)", "x.sort().values"),
    *("x.gather(0, ids.expand(4, 4))", "x.scatter_add(0, ids.expand(4, 4), y)"),
]
CALLS = [call if isinstance(call, tuple) else (call, call) for call in CALLS]


class TorchFunctions:
    def __getattr__(self, name):
        return getattr(functional if hasattr(functional, name) else torch, name)


def outcome(code, functions, full, dtype):
    shapes = {"x": (4, 4), "y": (4, 4), "v": (4,), "image": (4,) * 4, "cube": (4,) * 5}
    names = {name: full(shape, 0.5, dtype) for name, shape in shapes.items()}
    weights = {"w": (4, 4), "b": (4,), "filters": (4,) * 4}
    names |= {name: full(shape, 0.5, "float32") for name, shape in weights.items()}
    try:
        return name_of(eval(code, {"F": functions, "ids": full((4,), 1, "int64"), **names}))
    except RuntimeError as error:
        if "unsafe" not in str(error):
            raise
        return "refused"


def ours(code, dtype):
    return outcome(code, ndl, lambda shape, c, name: ndl.full(shape, c, dtype=name), dtype)


def theirs(code, dtype, device):
    def full(shape, value, name):
        return torch.full(shape, value, dtype=getattr(torch, name), device=device)

    with warnings.catch_warnings(action="ignore"):
        return outcome(code, TorchFunctions(), full, dtype)


@contextlib.contextmanager
def fake_gpu(dtype):
    """`torch.autocast` would turn itself off, having found no GPU."""
    before = torch.get_autocast_dtype("cuda")
    torch.set_autocast_enabled("cuda", True)
    torch.set_autocast_dtype("cuda", dtype)
    try:
        with FakeTensorMode():
            yield
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", before)


@pytest.fixture
def kind(request, monkeypatch):
    """The tests' device counts as one of this kind."""
    monkeypatch.setattr(autocasting, "kind_of", lambda _: request.param)
    return request.param


on_a_cpu = pytest.mark.parametrize("kind", ["cpu"], indirect=True)
on_a_gpu = pytest.mark.parametrize("kind", ["gpu"], indirect=True)


@each_narrow
@pytest.mark.parametrize("kind", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize("is_narrow", [False, True], ids=["of float32", "of 16 bits"])
def test_each_op_gives_pytorchs_dtype(kind, dtype, is_narrow):
    given, theirs_dtype = dtype if is_narrow else "float32", getattr(torch, dtype)
    block = torch.autocast("cpu", theirs_dtype) if kind == "cpu" else fake_gpu(theirs_dtype)
    with block:
        device = "cpu" if kind == "cpu" else "cuda"
        expected = {call: theirs(spelt, given, device) for call, spelt in CALLS}
    with ndl.autocast(dtype):
        assert {call: ours(call, given) for call, _ in CALLS} == expected


@on_a_gpu
def test_scatter_add_promotes_on_a_gpu(kind):
    code = "x.scatter_add(0, ids.expand(4, 4), w)"
    with fake_gpu(torch.bfloat16), ndl.autocast("bfloat16"):
        assert ours(code, "bfloat16") == theirs(code, "bfloat16", "cuda") == "float32"


def dtypes_in(result):
    parts = result if isinstance(result, tuple) else ()
    return [name for part in parts for name in dtypes_in(part)] or [name_of(result)]


@on_a_cpu
@pytest.mark.parametrize("layer", ["RNNCell", "LSTMCell", "RNN", "LSTM"])
def test_recurrent_layers_give_pytorchs_dtypes(kind, layer):
    shape = (2, 4) if layer.endswith("Cell") else (3, 2, 4)
    with ndl.autocast("bfloat16"), torch.autocast("cpu"):
        for given in ("float32", "bfloat16"):
            # PyTorch's LSTM casts its input, but then fails on a CPU without 16-bit instructions.
            x = torch.ones(shape, dtype=getattr(torch, "bfloat16" if layer == "LSTM" else given))
            result = getattr(nn, layer)(4, 4)(ndl.ones(shape, dtype=given))
            assert dtypes_in(result) == dtypes_in(getattr(torch.nn, layer)(4, 4)(x))


def product_dtype(dtype="float32"):
    return name_of(ndl.ones(2, 2, dtype=dtype) @ ndl.ones(2, 2, dtype=dtype))


def test_blocks_nest_and_end():
    block = ndl.autocast("bfloat16")
    with block:
        with ndl.autocast("float16"):
            assert product_dtype() == product_dtype("bfloat16") == "float16"
            with block:
                assert product_dtype() == "bfloat16"
        for off in (ndl.autocast(enabled=False), ndl.autocast("float32")):
            with off:
                assert product_dtype() == "float32"
        with pytest.raises(ZeroDivisionError), ndl.autocast("float16"):
            _ = 1 / 0
        assert product_dtype() == "bfloat16" and product_dtype("int64") == "int64"
        assert not ndl.device().has_float64 or product_dtype("float64") == "float64"
    assert product_dtype() == "float32"


@pytest.mark.parametrize("kind", ["cpu", "gpu"], indirect=True)
def test_pytorchs_spelling_holds_for_one_kind_of_device(kind):
    own, other, usual = ("cpu", "cuda", "bfloat16") if kind == "cpu" else ("cuda", "cpu", "float16")
    with ndl.autocast(other):
        assert product_dtype() == "float32" and not ndl.is_autocast_enabled(own)
    with ndl.autocast(device_type=own):
        assert product_dtype() == usual and ndl.is_autocast_enabled(own)
    for dtype, enabled in itertools.product(("bfloat16", "float16"), (True, False)):
        with ndl.autocast(own, dtype=dtype, enabled=enabled), ndl.autocast(own):
            assert product_dtype() == ndl.get_autocast_dtype(own) == dtype


def test_it_decorates_functions_and_generators():
    @ndl.autocast("bfloat16")
    def twice():
        yield product_dtype()
        yield product_dtype()

    assert ndl.autocast("float16")(product_dtype)() == "float16"
    assert [(inside, product_dtype()) for inside in twice()] == [("bfloat16", "float32")] * 2


def test_each_thread_has_its_own():
    seen = types.SimpleNamespace()
    thread = threading.Thread(target=lambda: setattr(seen, "dtype", product_dtype()))
    with ndl.autocast("bfloat16"):
        thread.start()
        thread.join()
    assert seen.dtype == "float32"


@pytest.mark.parametrize(
    ("arguments", "error", "complaint"),
    [
        ((), TypeError, "needs a dtype"),
        (("bf16",), ValueError, "not 'bf16'"),
        (("int32",), ValueError, "takes bfloat16 or float16"),
        (("bfloat16", "float16"), TypeError, "two dtypes"),
        (("cpu", "bfloat16", "no"), TypeError, "True or False"),
    ],
)
def test_bad_arguments_are_named(arguments, error, complaint):
    with pytest.raises(error, match=complaint):
        ndl.autocast(*arguments)
