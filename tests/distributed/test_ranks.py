"""Jobs of two and three ranks against one PyTorch process. scenarios.py is the ranks' side."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from distributed_support import run_ranks
from precision_support import assert_as_accurate
from support import assert_close, randn

import pyneedle as ndl

pytestmark = pytest.mark.workstation

X, Y = randn(24, 2, 5, 5), np.arange(24) * 7 % 3
WEIGHTS = {
    "0.weight": randn(4, 2, 3, 3) / 4,
    "0.bias": randn(4) / 4,
    "3.weight": randn(3, 36) / 6,
    "3.bias": randn(3) / 6,
}


@pytest.fixture(scope="module", params=[2, 3])
def ranks(request, tmp_path_factory):
    """What each rank saw."""
    folder = tmp_path_factory.mktemp("job")
    (folder / "given").write_bytes(pickle.dumps({"x": X, "y": Y, "weights": WEIGHTS}))
    job = run_ranks(request.param, Path(__file__).with_name("scenarios.py"), folder, timeout=300)
    assert job.returncode == 0, job.stderr
    seen = [pickle.loads((folder / f"rank{i}").read_bytes()) for i in range(request.param)]
    assert {rank["source"] for rank in seen} == {ndl.__file__}
    return seen


def mean_rank(ranks):
    return (len(ranks) - 1) / 2


def torch_net():
    nn = torch.nn
    net = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3)).double()
    net.load_state_dict({name: torch.tensor(values) for name, values in WEIGHTS.items()})
    return net


def torch_losses(net, batch_size, items):
    x, y = torch.tensor(X[:items]).double(), torch.tensor(Y[:items])
    for images, labels in zip(x.split(batch_size), y.split(batch_size), strict=True):
        yield torch.nn.functional.cross_entropy(net(images), labels)


def assert_all_have(ranks, scenario, expected):
    """Close to the reference, and equal to one another bit for bit."""
    for rank in ranks:
        assert rank[scenario].keys() == expected.keys()
        for name, values in rank[scenario].items():
            assert_close(values, expected[name])
            assert values.tobytes() == ranks[0][scenario][name].tobytes()


def assert_filled(gradients, expected):
    assert [None if g is None else np.unique(g).item() for g in gradients] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("scenario", "items"),
    [
        ("plain", 24),
        ("one left", 19),
        *((name, 23) for name in ("eager", "captured", "budget", "course", "mixed")),
    ],
)
def test_parts_of_batches_train_as_whole_ones_do(ranks, scenario, items):
    net = torch_net()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
    for _ in range(2):
        for loss in torch_losses(net, 6, items):
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    assert_all_have(ranks, scenario, net.state_dict())


@pytest.mark.parametrize(
    ("scenario", "batch_size"),
    [("every time", 7), ("no_sync", 7), ("no_sync captured", 7), ("one step", 12)],
)
def test_accumulated_gradients(ranks, scenario, batch_size):
    net = torch_net()
    sum(torch_losses(net, batch_size, 24)).backward()
    assert_all_have(ranks, scenario, {name: p.grad for name, p in net.named_parameters()})


def test_a_parameter_that_only_some_ranks_use(ranks):
    for number, rank in enumerate(ranks):
        first, overwritten, local, summed = rank["unused_parameters"]
        assert_filled(first, [1, 6 / len(ranks), None])
        assert_filled(overwritten, [1, 12 / len(ranks), None])
        assert_filled(local, [None, number, None])
        assert_filled(summed, [1, mean_rank(ranks), None])
        assert "step of rank 0 gives b no gradient" in rank["unused_in_a_replay"]


def test_a_gradient_that_is_a_reversed_view(ranks):
    for rank in ranks:
        expected = np.arange(6).reshape(2, 3)[:, ::-1] * (mean_rank(ranks) + 1)
        assert_close(rank["flipped_gradient"], expected)


def test_an_averaged_gradient_can_be_differentiated(ranks):
    a = torch.full((2, 3), 2.0, requires_grad=True)
    (grad,) = torch.autograd.grad((a**3 * (mean_rank(ranks) + 1)).sum(), a, create_graph=True)
    (grad * grad).sum().backward()
    for rank in ranks:
        assert_close(rank["second_derivative"], a.grad)


def test_each_dtype_keeps_its_precision(ranks):
    for rank in ranks:
        assert [grad.dtype for grad in rank["two_dtypes"]] == ["float32", "float64", "float32"]
        for grad in rank["two_dtypes"]:
            assert_close(grad, np.full((2, 3), mean_rank(ranks) + 2**-30))


def test_16_bit_gradients_are_averaged_in_float32(ranks):
    mean = np.float32((255 + len(ranks)) / len(ranks))
    for rank in ranks:
        for grad, dtype in zip(rank["narrow_gradients"], ("bfloat16", "float16"), strict=True):
            assert grad.dtype == dtype and (grad == mean.astype(dtype)).all()


@pytest.mark.parametrize("scenario", ["autocast", "autocast captured"])
def test_autocast_is_as_accurate_as_pytorchs_in_one_process(ranks, scenario):
    def trained(net):
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
        x, y = torch.tensor(X[:23]).to(net[0].weight.dtype), torch.tensor(Y[:23])
        for images, labels in 2 * list(zip(x.split(6), y.split(6), strict=True)):
            with torch.autocast("cpu"):  # which leaves float64 alone
                torch.nn.functional.cross_entropy(net(images), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        return torch.cat([net.state_dict()[name].flatten() for name in WEIGHTS])

    ours = [np.concatenate([rank[scenario][name].ravel() for name in WEIGHTS]) for rank in ranks]
    assert all(each.dtype == "float32" and (each == ours[0]).all() for each in ours)
    assert_as_accurate(ours[0], trained(torch_net().float()), trained(torch_net()), "float32")


def test_a_captured_step_averages_while_the_wrapper_lives(ranks):
    for number, rank in enumerate(ranks):
        assert_filled(rank["captured_before_wrapping"], [mean_rank(ranks), number])


def test_a_backward_pass_that_misses_the_model_exchanges_nothing(ranks):
    assert_filled([rank["unrelated_backward"] for rank in ranks], [mean_rank(ranks)] * len(ranks))


def test_each_rank_resumes_with_its_own_gradients_generators_and_tensors(ranks):
    for number, rank in enumerate(ranks):
        gradients, draws_again, carried = rank["resumed_between_micro_batches"]
        assert_filled(gradients, [mean_rank(ranks) + 1])
        assert draws_again and carried == number


def test_shards_make_up_the_batches_of_one_process(ranks):
    generator = np.random.RandomState(0)
    whole = [part.tolist() for _ in "12" for part in np.split(generator.permutation(15), [7, 14])]
    assert all(rank["shards"][1:] == (3, []) for rank in ranks)
    for batch, *parts in zip(whole, *(rank["shards"][0] for rank in ranks), strict=True):
        assert [item for items, own, _ in parts for item in items[:own]] == batch
        for items, own, weight in parts:
            assert items and weight == pytest.approx(own * len(ranks) / len(batch))


def test_dropout_differs_by_rank_and_resumes(ranks):
    assert len({tuple(rank["checkpoints"][0]) for rank in ranks}) == len(ranks)
    for rank in ranks:
        _, expected, again, after_a_plain_load, _, _ = rank["checkpoints"]
        assert again == expected and after_a_plain_load == expected[0]


def test_rank_0_writes_the_checkpoint(ranks):
    for rank in ranks:
        *_, rest, weights = rank["checkpoints"]
        assert rest == {"writer": 0}
        np.testing.assert_equal(weights, WEIGHTS)


def test_a_checkpoint_that_the_ranks_do_not_all_see_is_loaded_by_none(ranks):
    for absent, different, weights in (rank["unequal_checkpoints"] for rank in ranks):
        assert absent.startswith("FileNotFoundError") and "checkpoints differ" in different
        assert (weights == 2).all()


def test_running_statistics_are_local_until_broadcast(ranks):
    assert [rank["running_statistics"] for rank in ranks] == [(i + 1, 1) for i in range(len(ranks))]


def test_the_bucket_is_bounded_and_goes_with_the_model(ranks):
    for bucket, leaked in (rank["memory"] for rank in ranks):
        assert 4096 <= bucket < 8192 and leaked == 0


def test_plain_values(ranks):
    for rank in ranks:
        assert rank["values"] == ({"from": 0}, [0, 10, 20][: len(ranks)])
        assert [array.mean() for array in rank["arrays"]] == [1, 1, 2][: len(ranks)]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("shapes", "rank 0 has weight: float32(2, 3), but rank 1 has weight: float32(2, 4)"),
        ("parts", "but rank 1 has nothing more"),
        ("replaced", "the ranks' parameters differ: rank 0 has b: "),
        ("buckets", "rank 0 has bucket_bytes=8, but rank 1 has bucket_bytes=9"),
        ("items", "rank 0 has 9 items, but rank 1 has 10 items"),
        ("batch", "ValueError: a batch of 1 cannot be split"),
        ("calls", "rank 0 is calling barrier(), but rank 1 is calling gather()"),
        ("captured", "a replay would not repeat calling barrier()"),
        ("folder", "FileNotFoundError: cannot save"),
        ("state", "RuntimeError: ('no state'"),
        ("misfit", "has no state of 'absent'"),
        ("broadcast", "TypeError: cannot pickle 'generator'"),
        ("gather", "TypeError: cannot pickle 'generator'"),
        ("copy", "copy its .module"),
    ],
)
def test_every_rank_gets_the_error_and_can_go_on(ranks, case, message):
    for rank in ranks:
        assert message in rank["refusals"][case]


def test_ranks_with_8_bit_state_stay_identical_across_a_checkpoint(ranks):
    a = torch.full((2, 3), 2.0, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([a], lr=0.1)
    for step in range(4):
        a.grad = torch.tensor(np.sin(np.arange(6) + step).reshape(2, 3) * (mean_rank(ranks) + 1))
        optimizer.step()
    assert_close(ranks[0]["int8_state"], a, 0.003)
    assert len({rank["int8_state"].tobytes() for rank in ranks}) == 1
