import pytest
import torch
from capture_support import plan_of
from support import LAYOUTS, assert_close, assert_matches_torch, randn

import pyneedle as ndl
from pyneedle import nn, ops

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def check(name, size, settings, x, layout="contiguous"):
    """With a ReLU behind it, which joins the conv's kernel."""
    ours, theirs = (
        m.Sequential(getattr(m, name)(4, 6, size, **settings), m.ReLU()) for m in (nn, torch.nn)
    )
    ours.load_state_dict(theirs.double().state_dict(), "torch")
    assert_matches_torch(ours, theirs, x, layout=layout)
    for parameter in ours.parameters():
        parameter.data = parameter.grad
    for key, parameter in theirs.named_parameters():
        assert_close(ours.state_dict("torch")[key], parameter.grad)


@pytest.mark.parametrize(
    ("size", "settings"),
    [
        (1, {}),
        ((3,), {"stride": (2,), "padding": (2,), "bias": False}),
        (4, {"padding": "same", "groups": 2}),
        (2, {"padding": "same", "dilation": 3}),
        (3, {"padding": "valid", "dilation": 2, "stride": 3}),
    ],
    ids=str,
)
def test_conv1d(size, settings):
    check("Conv1d", size, settings, randn(3, 4, 11))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_conv1d_in_any_layout(layout):
    check("Conv1d", 3, {"padding": 1}, randn(2, 4, 7), layout)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("size", "dilation"), [(3, 1), (2, 1), ((4, 3), 1), ((1, 2), (2, 3)), ((2, 4), 2)], ids=str
)
def test_named_padding(padding, size, dilation):
    check("Conv2d", size, {"padding": padding, "dilation": dilation}, randn(2, 4, 6, 9))


def test_needles_conv_takes_same_for_a_kernel_larger_than_the_image():
    def theirs(x, w):
        y = torch.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), padding="same")
        return y.permute(0, 2, 3, 1)

    assert_matches_torch(
        lambda x, w: ops.conv(x, w, padding="same"), theirs, randn(2, 1, 3, 2), randn(4, 6, 2, 3)
    )


def test_conv1d_is_captured_and_takes_an_empty_batch():
    plan_of(lambda x, w: ops.conv1d(x, w, padding="same").relu(), (2, 3, 5), (4, 3, 2))
    assert nn.Conv1d(3, 4, 2, padding="same")(ndl.zeros(0, 3, 5)).shape == (0, 4, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Conv2d(1, 1, 3, stride=2, padding="same"), "needs a stride of 1, not 2"),
        (lambda: nn.Conv1d(1, 1, 3, padding="full"), "not 'full'"),
        (lambda: nn.Conv1d(1, 1, (3, 3)), "kernel_size must be one integer"),
        (lambda: nn.Conv1d(2, 1, 3)(ndl.ones(1, 5, 2)), r"input \(N, Cin, L\).*got \(1, 5, 2\)"),
        (lambda: nn.ConvTranspose2d(1, 1, 3, padding="same")(ndl.ones(1, 1, 3, 3)), "integers"),
    ],
)
def test_a_wrong_setting_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
