"""What course mode changes, and what students' own programs rely on."""

import dataclasses
import re

import numpy as np
import pytest
from support import ROOT, assert_close, randn

import pyneedle as ndl
from pyneedle import data, ndarray as array_api, nn, optim
from pyneedle.runtime.habits import habits

pytestmark = pytest.mark.usefixtures("course_mode")


def test_the_core_reads_every_switch_and_never_asks_for_course_mode():
    files = [*(ROOT / "pyneedle").rglob("*.py"), *(ROOT / "needle").glob("*.py")]
    source = "".join(path.read_text() for path in files if path.name != "habits.py")
    switches = {field.name for field in dataclasses.fields(habits)}
    assert set(re.findall(r"\bhabits\.(\w+)", source)) == switches
    assert not re.search(r"\bcourse_mode\(", source)


def test_equality_and_truth_go_by_identity():
    a, b = ndl.zeros(2), ndl.zeros(2)
    assert (a == b, a != b, a == a, [a, b].index(b)) == (False, True, True, 1)
    assert all([a, ndl.zeros(0), ndl.Tensor([0.0])])


def test_gradients_are_overwritten():
    w = ndl.Tensor([1.0])
    (2 * w).backward(), (3 * w).backward()
    assert w.grad.item() == 3


def test_float64_stays_on_a_cpu_and_ids_are_floats():
    assert ndl.Tensor([0.5]).dtype == ("float64" if ndl.device().kind == "cpu" else "float32")
    assert data.get_batch(np.arange(3)[:, None], 0, 1)[0].dtype == "float32"


def test_momentum_is_dampened_and_the_rate_is_needles():
    w = ndl.zeros(1, requires_grad=True)
    optimizer = optim.SGD([w], 1, 0.9, 0.0)
    for _ in range(2):
        w.backward()
        optimizer.step()
    assert w.item() == pytest.approx(-0.29)
    assert optim.Adam([]).lr == optim.SGD([w * 2]).lr == 0.01


def test_the_running_variance_is_biased():
    layer, x = nn.BatchNorm1d(1, momentum=1), ndl.Tensor([[0.0], [2.0]], dtype="float32")
    assert layer(x[:1]).item() == 0
    layer(x)
    assert_close(layer.eval()(x), [[-1], [1]])


def test_a_loader_is_its_own_iterator_and_any_tensor_is_a_weight():
    loader, layer = data.DataLoader(data.NDArrayDataset([1, 2])), nn.Linear(1, 1)
    assert iter(loader) is loader and next(loader)[0].requires_grad
    layer.weight = ndl.Tensor([[2.0]], name="ignored")
    assert len(ndl.split(layer(ndl.ones(1, 1)), 1)) == 1


def test_a_tensor_takes_new_attributes():
    x = ndl.Tensor([1.0])
    x.velocity = 3
    assert x.velocity == 3


def test_a_full_sum_can_be_indexed():
    total = ndl.Tensor([1.0, 2.0]).sum().cached_data
    assert total[0].numpy().tolist() == [3] and float(total[0]) == 3
    with pytest.raises(IndexError):
        total[1]


def test_integers_go_into_products_and_layers():
    ids, layer = ndl.Tensor([[1, 2]]), nn.Linear(2, 3)
    assert (ids @ ids.T).item() == (ids.cached_data @ ids.cached_data.T).item() == 5
    result = layer(ids)
    result.backward()
    assert_close(result, [[1, 2]] @ layer.weight.numpy() + layer.bias.numpy(), 1e-6)
    assert_close(layer.weight.grad, [[1] * 3, [2] * 3])


@pytest.mark.parametrize(
    "call",
    [
        lambda api, a: api.abs(a),
        lambda api, a: api.pad(a, ((1, 0), (0, 2))),
        lambda api, a: api.pad(a, 1),
        lambda api, a: api.split(a, 3, axis=-1)[1],
        lambda api, a: api.split(a, [1, 4])[2],
        lambda api, a: api.stack([a, a * 2], axis=1),
        lambda api, a: api.concatenate([a, a[:, :2], a[:, :0]], axis=-1),
        lambda api, a: api.linspace(0.1, 2, 7),
        lambda api, a: api.cumprod(a),
        lambda api, a: api.cumprod(a.T, axis=0),
        lambda api, a: api.var(a),
        lambda api, a: api.var(a + 100, axis=1, ddof=1, keepdims=True),
    ],
)
def test_array_api_follows_numpy(call):
    values = randn(5, 6)
    assert_close(call(array_api, array_api.array(values)).numpy(), call(np, values))
