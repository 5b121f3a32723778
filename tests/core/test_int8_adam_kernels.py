import int8_support
import numpy as np
import pytest
from support import LAYOUTS, assert_close, randn, tensor_in_layout

import pyneedle as ndl
from pyneedle import _core, optim

# Around a block, a team and a task, and more tensors than one kernel takes.
SHAPES = [(), (0,), (2, 0), (255,), (256,), (257,), (3, 1, 100), (65, 67), (9, 5, 7), (33_001,)]
SHAPES += [(n,) for n in range(1, 45)]


def on_host(tensor):
    return tensor.numpy().astype("float64")


def assert_holds(state, position, m, v, step):
    """The codes must be the model's, but for the few that float32 rounds across a boundary."""
    ratios, roots, scales, order = int8_support.stored(state, position)
    expected_ratios, expected_roots, expected_scales = int8_support.encode(m, v, order, step)
    np.testing.assert_allclose(scales, expected_scales, rtol=1e-4)
    for codes, expected in ((ratios, expected_ratios), (roots, expected_roots)):
        errors = np.abs(codes - expected).ravel()[: m.size]
        assert errors.max(initial=0) <= 1 and errors.sum() <= 1 + m.size / 200


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [
        ("float32", "Adam"),
        ("float32", "AdamW"),
        ("float64", "AdamW"),
        ("bfloat16", "AdamW"),
        ("float16", "AdamW"),
    ],
)
def test_steps_follow_a_model_of_the_format_in_any_size_and_layout(dtype, kind):
    def make(values, layout):
        if dtype in ("bfloat16", "float16"):
            return ndl.Tensor(tensor_in_layout(values, layout, False).astype(dtype))
        return tensor_in_layout(values.astype(dtype), layout)

    parameters = [make(randn(*shape), LAYOUTS[(i + 4) % 5]) for i, shape in enumerate(SHAPES)]
    optimizer = getattr(optim, kind)(parameters, lr=0.25, weight_decay=0.125, state_dtype="int8")
    tolerance = {"float32": 2e-5, "float64": 1e-6, "bfloat16": 2**-8, "float16": 2**-10}[dtype]
    for step in range(1, 4):
        state, expected = optimizer.state_dict(), []
        for i, parameter in enumerate(parameters):
            sizes = np.logspace(0, -(i % 4), parameter.size).reshape(parameter.shape)
            gradient = np.asarray(sizes * randn(*parameter.shape, seed=step), "float32")
            parameter.grad = make(gradient, LAYOUTS[(i + step) % 5]).detach()
            p, g = on_host(parameter), on_host(parameter.grad)
            p, g = (p * (1 - 0.25 * 0.125), g) if kind == "AdamW" else (p, g + 0.125 * p)
            m, v = int8_support.decode(state, i)
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            change = 0.25 * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
            expected.append((p - change, m, v))
        optimizer.step()
        for i, (p, m, v) in enumerate(expected):
            assert_close(on_host(parameters[i]), p, tolerance)
            assert_holds(state, i, m, v, step)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_conversions_follow_the_model(dtype):
    parameter = tensor_in_layout(randn(70, 33, dtype=dtype), "transposed")
    floats, coded = optim.Adam([parameter]), optim.Adam([parameter], state_dtype="int8")
    root = 10.0 ** (randn(70, 33, seed=1) * np.linspace(0.01, 3, 33))  # from 15 digits to the floor
    root[::7] = 0
    m, v = (np.asarray(each, dtype) for each in (randn(70, 33, seed=2) * root, root**2))
    coded.load_state_dict({**floats.state_dict(), "m.0": m, "v.0": v})
    assert_holds(coded.state_dict(), 0, m, v, step=None)
    assert {3, 4, 5} <= set(coded.scales[parameter].numpy()[:, 2])
    floats.load_state_dict(coded.state_dict())
    for ours, expected in zip(
        (floats.m, floats.v), int8_support.decode(coded.state_dict()), strict=True
    ):
        np.testing.assert_allclose(ours[parameter].numpy(), expected, rtol=1e-6)


def test_a_step_is_one_launch_that_allocates_nothing():
    parameters = [ndl.Tensor(randn(n, 30)) for n in range(1, 70)]
    for parameter in parameters:
        parameter.grad = ndl.ones_like(parameter)
    optimizer = optim.Adam(parameters, state_dtype="int8")
    assert [each.kernel for each in _core.testing.record(optimizer.step)] == ["int8_adam"]
    ndl.memory.reset_peak()
    before = ndl.memory.stats().live_bytes
    optimizer.step()
    assert ndl.memory.stats().peak_live_bytes == before


def updates(gradients, state_dtype, **settings):
    """Each step's change, at a rate of 1."""
    parameter = ndl.zeros(*gradients.shape[1:], requires_grad=True)
    optimizer = optim.Adam([parameter], lr=1, state_dtype=state_dtype, **settings)
    changes = ndl.zeros(*gradients.shape)
    for step, gradient in enumerate(ndl.Tensor(gradients, requires_grad=False).unbind(0)):
        parameter.grad = gradient
        optimizer.step()
        changes[step] = parameter.detach()
        parameter.detach()[...] = 0
    return -changes.numpy()


def error_of_updates(gradients, **settings):
    """For each element, over the second half of the run."""
    exact, coded = (
        updates(gradients.astype("float32"), each, **settings)[len(gradients) // 2 :]
        for each in (None, "int8")
    )
    return np.linalg.norm(coded - exact, axis=0) / np.linalg.norm(exact, axis=0)


def test_the_average_of_squares_neither_stalls_nor_drifts():
    # One block's gradients fall, and the other's rise. A steady neighbour holds each block's scale.
    gradients = randn(1500, 2, 256) * np.logspace(0, -3, 256)
    gradients[300:, 0, 1:] /= 10
    gradients[300:, 1, 1:] *= 2
    exact, coded = (updates(gradients.astype("float32"), each)[-200:] for each in (None, "int8"))
    gains = (coded * exact).sum(axis=0) / (exact**2).sum(axis=0)
    np.testing.assert_allclose(gains.mean(axis=1), 1, atol=0.03)
    np.testing.assert_allclose(gains, 1, atol=0.4)


def test_gradients_a_million_times_smaller_than_their_neighbours_still_train():
    errors = error_of_updates(randn(300, 256) * np.logspace(0, -6, 256))
    # Such a block's roots have three digits. A code that lost these elements would be off by 1.
    assert errors[-64:].mean() < 0.15 and errors.max() < 0.5


def test_no_update_blows_up_beside_a_spike_or_after_an_underflow():
    gradients = randn(60, 2, 256) * np.logspace(0, -30, 256)
    gradients[10, 0, 0] = 1e15
    gradients[20:, :, 1::2] = 0
    gradients[:, :, 100] = 0
    coded = updates(gradients.astype("float32"), "int8")
    assert np.abs(coded).max() < 1.5 and not coded[:, :, 100].any()


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf, 1e30])
def test_a_gradient_that_is_not_finite_harms_only_its_element_and_as_with_floats(bad):
    gradients = randn(5, 300)
    gradients[1, [7, 299]] = bad
    exact, coded = (updates(gradients, each) for each in (None, "int8"))
    np.testing.assert_array_equal(coded[1:, [7, 299]], exact[1:, [7, 299]])
    np.testing.assert_allclose(coded, exact, atol=0.1)


def test_the_kernel_refuses_moments_that_do_not_fit():
    parameter = ndl.zeros(20, 30, requires_grad=True)
    optimizer = optim.Adam([parameter], state_dtype="int8")
    slot = optimizer._slot(parameter, ndl.ones(20, 30)._array, {})

    def step(*slots):
        _core.adam_step(slots, ndl.ones()._array, 0.9, 0.999, 1e-8, 0, False)

    with pytest.raises(ValueError, match=r"scales .* \(2, 3\).*\(3, 3\)"):
        step((*slot[:5], ndl.zeros(2, 3)._array))
    with pytest.raises(TypeError, match="uint8"):
        step((*slot[:2], ndl.zeros(20, 30)._array, *slot[3:]))
    with pytest.raises(ValueError, match="one order"):
        step((*slot[:2], ndl.zeros(30, 20, dtype="uint8").T._array, *slot[3:]))
    with pytest.raises(ValueError, match="not both"):
        step(slot, slot[:5])
    assert not parameter.numpy().any()
