import copy
import functools
import pickle

import int8_support
import numpy as np
import pytest
import torch
from capture_support import Trainer, assert_identical, assert_trains_as_eager, batch, on_host
from stored_support import STORED, small_run
from support import assert_close, randn, tensor_in_layout

import pyneedle as ndl
from pyneedle import nn, optim

INT8 = functools.partial(optim.AdamW, state_dtype="int8")
SHAPE = (30, 7, 5)


def take_steps(optimizer, count=3):
    for seed in range(count):
        for parameter in optimizer.params:
            parameter.grad = ndl.Tensor(randn(*parameter.shape, seed=seed), dtype=parameter.dtype)
        optimizer.step()
    return optimizer


def make(state_dtype="int8", layout="contiguous"):
    return optim.AdamW([tensor_in_layout(randn(*SHAPE), layout)], state_dtype=state_dtype)


def moments(optimizer):
    state = optimizer.state_dict()
    return (
        int8_support.decode(state) if "scales.0" in state else on_host([state["m.0"], state["v.0"]])
    )


def assert_within_a_code(actual, expected):
    assert_close(actual[0].ravel(), expected[0].ravel(), 0.03)
    np.testing.assert_allclose(actual[1].ravel(), expected[1].ravel(), rtol=0.07)


def everything(optimizer):
    return on_host([*optimizer.params, *optimizer.state_dict().values()])


def test_a_language_model_with_rare_words_learns_as_with_float32_state():
    words, random = 600, np.random.default_rng(0)
    frequencies = 1 / np.arange(1, words + 1) ** 1.2
    ids = random.choice(words, (300, 64), p=frequencies / frequencies.sum())
    ranks = random.permutation(words)  # so that a block holds 16 rows of all frequencies
    following = random.integers(words, size=words)

    def losses(state_dtype):
        ndl.manual_seed(0)
        model = nn.Sequential(nn.Embedding(words, 16), nn.LayerNorm1d(16), nn.Linear(16, words))
        optimizer = optim.AdamW(model.parameters(), lr=0.01, state_dtype=state_dtype)

        def loss(x):
            return ndl.cross_entropy(model(ndl.asarray(x)), ndl.asarray(following[x]))

        for x in ranks[ids]:
            loss(x).backward()
            optimizer.step()
        counts = np.bincount(ids.ravel(), minlength=words)
        assert counts.max() > 4000
        return [
            loss(x).item() for x in (ranks[ids[-30:]].ravel(), ranks[(counts > 0) & (counts < 5)])
        ]

    (usual, rare), coded = losses(None), losses("int8")
    assert usual < 0.1 * np.log(words) < rare < np.log(words)
    np.testing.assert_allclose(coded, [usual, rare], rtol=0.02)


@pytest.mark.default_allocator
def test_the_state_takes_two_bytes_an_element_and_no_more_on_the_way(no_gc):
    layer = nn.Linear(512, 1024, bias=False)
    ndl.memory.reset_peak()
    before = ndl.memory.stats().live_bytes
    with ndl.memory.trace() as trace:
        optimizer = INT8(layer.parameters())
    assert ndl.memory.stats().peak_live_bytes - before < 2.06 * layer.weight.size
    blocks = [each for each in trace.allocations() if each.shape and each.allocated_at is not None]
    assert {each.role for each in blocks} == {"optimiser state"}
    assert sum(each.requested_bytes for each in blocks) == layer.weight.size * (2 + 12 / 256)
    assert optimizer.state_dtype == "int8"


@pytest.mark.parametrize("static", [False, True])
def test_a_captured_step_gives_the_same_bits(static):
    assert_trains_as_eager(
        lambda trainer: [trainer.step(*batch(i)) for i in range(5)], static, make_optimizer=INT8
    )


def test_a_budget_that_splits_the_update_gives_the_same_bits():
    def wide():
        return nn.Sequential(
            nn.Linear(6, 130), *(nn.Linear(130, 130) for _ in range(6)), nn.Linear(130, 4)
        )

    def run(options):
        trainer = Trainer(options, wide, INT8)
        return trainer.step, on_host([[trainer.step(*batch(i)) for i in range(3)], trainer.state()])

    budget = run({"rewrites": False})[0].plan.step_bytes // 2
    step, outcome = run({"rewrites": False, "memory_budget": budget})
    assert step.plan.kernels.count("int8_adam") > 1
    assert_identical(outcome, run(None)[1])


def test_a_failed_captured_call_leaves_the_state_as_it_was():
    optimizer = take_steps(make())
    (parameter,), before = optimizer.params, everything(optimizer)

    @ndl.capture
    def step():
        optimizer.add_param_group({"params": [ndl.Tensor(randn(3))]})
        parameter.data = parameter.detach().reshape((5, 7, 30)) * 2
        take_steps(optimizer, 1)
        raise KeyError

    with pytest.raises(KeyError):
        step()
    assert len(optimizer.scales) == 1
    assert_identical(everything(optimizer), before)
    assert_identical(everything(take_steps(optimizer)), everything(take_steps(take_steps(make()))))


def test_a_step_that_the_scaler_skips_changes_nothing():
    optimizer, scaler = take_steps(make()), ndl.GradScaler()
    before = everything(optimizer)
    scaler.scale((optimizer.params[0] * 1e38).sum()).backward()
    scaler.step(optimizer)
    assert_identical(everything(optimizer), before)


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_a_checkpoint_holds_the_codes_and_resumes_bit_for_bit(tmp_path, layout):
    first, second, path = take_steps(make(layout=layout)), make(layout=layout), tmp_path / "run"
    ndl.save_checkpoint(path, weight=first.params[0], optimizer=first)
    assert ndl.load(path)["optimizer"]["m.0"].dtype == "uint8"
    ndl.load_checkpoint(path, weight=second.params[0], optimizer=second)
    assert_identical(everything(take_steps(second)), everything(take_steps(first)))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_goes_on_as_the_original_does(clone):
    optimizer = take_steps(make(layout="transposed"))
    twin = clone(optimizer)
    assert_identical(everything(take_steps(twin)), everything(take_steps(optimizer)))


@pytest.mark.parametrize("layouts", [("contiguous", "transposed"), ("transposed", "contiguous")])
@pytest.mark.parametrize("dtypes", [(None, "int8"), ("int8", None), ("int8", "int8")])
def test_a_file_loads_into_another_state_dtype_and_layout(tmp_path, dtypes, layouts):
    source, target = take_steps(make(dtypes[0], layouts[0])), make(dtypes[1], layouts[1])
    ndl.save_checkpoint(tmp_path / "run", optimizer=source)
    ndl.load_checkpoint(tmp_path / "run", optimizer=target)
    assert (target.state_dtype, target.t) == (dtypes[1], 3)
    assert_within_a_code(moments(target), moments(source))


@pytest.mark.parametrize("state_dtype", [None, "int8"])
@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("scales.0", None, "scales.0 is missing"),
        ("v.0", None, "v.0 is missing"),
        ("scales.0", np.zeros((4, 3), "float32"), r"scales.0 has shape \(4, 3\)"),
        ("m.0", np.zeros(SHAPE, "float32"), "m.0 holds float32"),
        ("order.0", [0, 1, 1], "order.0 must list each of 3 axes"),
        ("steps.0", None, "steps.0 is missing"),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(state_dtype, key, value, message):
    state = {**take_steps(make(), 2).state_dict(), key: value}
    optimizer = take_steps(make(state_dtype))
    before = everything(optimizer)
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict({name: each for name, each in state.items() if each is not None})
    assert_identical(everything(optimizer), before)


@pytest.mark.parametrize(
    "rebound",
    [
        lambda p: p.reshape((35, 30)),
        lambda p: tensor_in_layout(p.numpy(), "transposed", False),
    ],
)
def test_the_state_follows_a_rebound_parameter(rebound):
    optimizer = take_steps(make())
    (parameter,), before = optimizer.params, moments(optimizer)
    parameter.data = rebound(parameter.detach())
    assert_within_a_code(moments(optimizer), before)
    assert optimizer.m[parameter].strides == parameter.strides and take_steps(optimizer).t == 6
    parameter.data = ndl.zeros(9)
    assert not np.any(moments(optimizer)) and optimizer.t == 0


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_the_codes_stay_as_they_are_when_a_module_changes_dtype(dtype):
    layer = nn.Linear(30, 20)
    optimizer = take_steps(INT8(layer.parameters()))
    before = on_host([*optimizer.state_dict().values()])
    layer.to(dtype)
    assert_identical([*optimizer.state_dict().values()], before)
    assert take_steps(optimizer).t == 6


def test_a_checkpoint_of_version_0_1_resumes_with_8_bit_state():
    floats, coded = small_run(), small_run()
    coded["optimizer"] = optim.Adam(coded["model"].parameters(), state_dtype="int8")
    for run in (floats, coded):
        ndl.load_checkpoint(STORED / "checkpoint-1.safetensors", optimizer=run["optimizer"])
    assert_within_a_code(moments(coded["optimizer"]), moments(floats["optimizer"]))
    assert coded["optimizer"].t == floats["optimizer"].t > 0


def test_groups_choose_their_own_state_dtype():
    a, b, c, d = (ndl.Tensor(randn(*SHAPE)) for _ in range(4))
    optimizer = INT8([{"params": a, "weight_decay": 0}, {"params": b, "state_dtype": "float32"}])
    optimizer.add_param_group({"params": [c], "betas": (0, 0.9)})
    optimizer.add_param_group({"params": [d], "state_dtype": None})
    take_steps(optimizer)
    settings = [{"weight_decay": 0}, {"state_dtype": None}, {"betas": (0, 0.9)}]
    for parameter, own in zip((a, b, c), settings, strict=True):
        alone = take_steps(INT8([ndl.Tensor(randn(*SHAPE))], **own))
        assert_identical(parameter, alone.params[0])
    assert [optimizer.m[each].dtype for each in (a, b, c, d)] == ["uint8", "float32"] * 2


def test_a_parameter_that_changes_groups_keeps_its_moments():
    optimizer = take_steps(make())
    optimizer.add_param_group({"params": [], "state_dtype": None})
    coded, floats = (group["params"] for group in optimizer.param_groups)
    before = moments(optimizer)
    for source, target, scales in ((coded, floats, 0), (floats, coded, 1)):
        target.append(source.pop())
        assert_within_a_code(moments(optimizer), before)
        assert len(optimizer.scales) == scales


@pytest.mark.parametrize("spelling", [np.int8, np.dtype("int8"), torch.int8])
def test_a_dtype_stands_for_its_name(spelling):
    assert make(spelling).state_dtype == "int8"


@pytest.mark.parametrize("bad", ["int4", "uint8", "bfloat16", 8, True, ["int8"]])
def test_a_bad_state_dtype_is_refused(bad):
    with pytest.raises(ValueError, match='state_dtype must be "int8", "float32" or None'):
        make(bad)
    with pytest.raises(ValueError, match="state_dtype must be"):
        make().add_param_group({"params": [], "state_dtype": bad})


def test_settings_that_int8_state_cannot_follow_are_refused():
    optimizer = take_steps(make())
    before = optimizer.params[0].numpy()
    with pytest.raises(ValueError, match="state_dtype cannot change"):
        optimizer.state_dtype = None
    with pytest.raises(ValueError, match="float64 parameter"):
        optim.Adam([ndl.Tensor([1.0], dtype="float64")], state_dtype="float32")
    with pytest.raises(ValueError, match=r"beta1 \*\* 2 < beta2"):
        INT8(optimizer.params, betas=(0.99, 0.9))
    optimizer.beta2 = 0.5
    with pytest.raises(ValueError, match=r"beta1 \*\* 2 < beta2"):
        take_steps(optimizer)
    assert_identical(optimizer.params[0], before)
