"""Autocast's copies, and its steps: eager, captured, static, under a budget and checkpointed."""

import numpy as np
import pytest
from capture_support import (
    MODELS,
    Trainer,
    assert_identical,
    assert_trains_as_eager,
    both_ways,
    on_host,
    tensor,
)
from precision_support import as_float64, name_of
from support import assert_close, randn

import pyneedle as ndl
from pyneedle import nn

bfloat16 = ndl.autocast("bfloat16")
each_model = pytest.mark.parametrize("name", MODELS)


def made_in(work):
    """The dtype and the number of elements of each block that `work` allocates."""
    with ndl.memory.trace() as trace:
        work()
    made = [each for each in trace.allocations() if each.allocated_at is not None]
    return [(each.dtype, int(np.prod(each.shape))) for each in made if each.dtype]


WEIGHT_SHAPE = (1, 1, 96, 160)
USES = {
    "linear": lambda x, w: ndl.linear(x, w[0, 0]),
    "tied linear": lambda x, w: ndl.linear(x.repeat(1, 2)[:, :160], w[0, 0].T),
    "product": lambda x, w: x.relu() @ w[0, 0],
    "transposed product": lambda x, w: w[0, 0].T @ x.relu().T,
    "einsum": lambda x, w: ndl.einsum("bi,io->bo", x, w[0, 0]),
    "conv": lambda x, w: ndl.conv2d(x[:, :, None, None], w),
    "transposed conv": lambda x, w: ndl.conv_transpose2d(x.repeat(1, 2)[:, :160, None, None], w),
}


@pytest.mark.parametrize("use", USES)
def test_a_step_makes_no_16_bit_copy_of_a_weight(use):
    x, weight = tensor(4, 96, requires_grad=True), nn.Parameter(tensor(*WEIGHT_SHAPE))

    def forward():
        with bfloat16:
            return USES[use](x, weight)

    def infer():
        with ndl.no_grad():
            assert forward().dtype == "bfloat16"

    assert not [size for _, size in made_in(infer) + made_in(forward) if size >= weight.size]
    step = made_in(lambda: forward().sum().backward())
    assert {dtype for dtype, size in step if size >= weight.size} == {"float32"}
    assert name_of(x.grad) == name_of(weight.grad) == "float32"


def live():
    return ndl.memory.stats().live_bytes


@pytest.mark.default_allocator
def test_layers_share_one_cast_and_save_only_that(no_gc):
    x, layers = tensor(64, 32, requires_grad=True), [nn.Linear(32, 4) for _ in "qkv"]
    before = live()
    with bfloat16:
        hidden = x + 1
        outputs = [layer(hidden) for layer in layers]
        del hidden
        assert live() - before == 2 * (x.size + sum(each.size for each in outputs))
        del outputs
        assert live() == before


def test_a_cast_follows_writes_and_the_graph():
    x, identity = ndl.ones(2, 2), ndl.eye(2)
    with bfloat16:
        assert ndl.linear(x, identity).sum().item() == 4
        x += 1
        assert ndl.linear(x, identity).sum().item() == 8
        x.data = ndl.full((2, 2), 3.0)
        assert ndl.linear(x, identity).sum().item() == 12
        assert ndl.linear(x.requires_grad_(), identity).requires_grad
        y = x * 1
        with ndl.no_grad():
            ndl.linear(y, identity)
        assert ndl.linear(y, identity).requires_grad


@pytest.mark.cpu_schedule
def test_a_cast_follows_another_librarys_writes():
    x, identity = ndl.ones(2, 2, usm="host"), ndl.eye(2)
    fields = x.__sycl_usm_array_interface__
    theirs = np.asarray(type("Host", (), {"__array_interface__": fields | {"strides": None}})())
    with bfloat16:
        for value in (2, 3):
            theirs[:] = value
            assert ndl.linear(x, identity).sum().item() == 4 * value


@each_model
def test_backward_ignores_the_block_that_it_is_called_in(name):
    make_model, batch = MODELS[name]

    def gradients(forward, backward, wrap=lambda model, x: model(x)):
        ndl.manual_seed(0)
        model, (x, y) = make_model(), batch(0)
        with ndl.autocast(forward):
            loss = nn.SoftmaxLoss()(wrap(model, x), y)
        with ndl.autocast(backward):
            loss.backward()
        return on_host([parameter.grad for parameter in model.parameters()])

    lowered, plain = gradients("bfloat16", "float32"), gradients("float32", "float32")
    assert not np.array_equal(lowered[0], plain[0])
    assert_identical(gradients("bfloat16", "float16"), lowered)
    assert_identical(gradients("bfloat16", "float16", ndl.checkpoint), lowered)
    assert_identical(gradients("float32", "bfloat16"), plain)


@pytest.mark.default_allocator
def test_a_checkpoint_keeps_no_cast(no_gc):
    x, model = tensor(64, 32), nn.Linear(32, 4)
    with bfloat16:
        before = live()
        output = ndl.checkpoint(model, x)
        assert live() - before == 2 * output.size


@both_ways
@each_model
def test_a_captured_step_follows_the_block_of_each_call(name, static):
    make_model, batch = MODELS[name]

    def scenario(trainer):
        losses = []
        for number, dtype in enumerate(["bfloat16", "float32", "float16", "bfloat16"]):
            with ndl.autocast(dtype):
                losses.append(trainer.step(*batch(number)))
        return losses

    assert_trains_as_eager(scenario, static, make_model=make_model)


@both_ways
def test_a_captured_step_casts_what_it_closes_over_at_each_call(static):
    x, identity = ndl.ones(2, 2), ndl.eye(2)
    step = ndl.capture(lambda: ndl.linear(x, identity).sum(), static=static)
    with bfloat16:
        ndl.linear(x, identity)
        assert step().item() == 4
        x += 1
        assert step().item() == 8


@each_model
def test_rewrites_and_the_least_budget_keep_the_result(name):
    make_model, batch = MODELS[name]

    @bfloat16
    def state_after_training(options):
        trainer = Trainer(options, make_model, ndl.optim.SGD)
        for number in range(2):
            trainer.step(*batch(number))
        assert {each.dtype.name for each in trainer.state()} == {"float32"}
        return np.concatenate([as_float64(each).ravel() for each in trainer.state()])

    with pytest.raises(ndl.OutOfMemoryError) as refusal:
        state_after_training({"memory_budget": 1})
    eager = state_after_training(None)
    for options in ({}, {"static": True}, {"memory_budget": refusal.value.requested_bytes}):
        # A fused sum skips a rounding of its terms, which a rate of 0.01 then scales.
        assert_close(state_after_training(options), eager, 2**-8 / 10)


def test_a_tied_weight_gets_both_gradients_in_float32():
    table, ids = nn.Parameter(ndl.Tensor(randn(12, 8))), ndl.arange(12)
    with bfloat16:
        logits = ndl.embedding(table, ids) @ table.T
    logits.backward(ndl.ones_like(logits))
    rounded = as_float64(table.bfloat16())
    sums = np.broadcast_to(rounded.sum(0), (12, 8))
    assert table.grad.dtype == "float32"
    assert_close(table.grad, sums + as_float64(sums.astype("bfloat16")))


def test_a_static_step_follows_the_float32_precision_and_cannot_set_it():
    recorded_with, x = [], tensor(4, 4)

    def product():
        recorded_with.append(ndl.get_float32_matmul_precision())
        return x @ x

    step = ndl.capture(product, static=True)
    try:
        for precision in ("highest", "high", "high", "highest"):
            ndl.set_float32_matmul_precision(precision)
            step()
        with pytest.raises(ndl.CaptureError, match="cannot set the precision"):
            ndl.capture(lambda: ndl.set_float32_matmul_precision("high"), static=True)()
    finally:
        ndl.set_float32_matmul_precision("highest")
    assert recorded_with == ["highest", "high"]
    with pytest.raises(ValueError, match="not 'tf32'"):
        ndl.set_float32_matmul_precision("tf32")


def test_a_static_step_follows_the_dtype_that_its_block_inherits():
    def square(x):
        with ndl.autocast(x.device.kind):
            return x @ x

    step, x = ndl.capture(square, static=True), ndl.ones(4, 4)
    for dtype in ("bfloat16", "float16"):
        with ndl.autocast(x.device.kind, dtype=dtype, enabled=False):
            assert step(x).dtype == dtype
