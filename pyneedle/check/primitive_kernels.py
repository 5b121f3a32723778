"""The primitives: scan, sort, picking along an axis, joining and random numbers."""

from __future__ import annotations

import math

import numpy as np

from pyneedle import ops
from pyneedle.check.probe import Probe
from pyneedle.check.reference import Differentiated, Values
from pyneedle.tensor import Tensor


def _running_sums(x: Values, axis: int) -> Differentiated:
    return x.cumsum(axis), lambda g: (np.flip(np.flip(g, axis).cumsum(axis), axis),)


def scan(probe: Probe) -> None:
    for shape, axis in (((2, 2053), 1), ((3, 131, 11), 1), ((37, 5), 1)):
        probe.differentiate("cumsum", ops.cumsum, _running_sums, probe.randn(*shape), axis=axis)
        with probe.case(f"cumsum of integers {shape}"):
            values = probe.integers(2**40, *shape)
            probe.compare("the sums", ops.cumsum(probe.tensor(values), axis), values.cumsum(axis))
    with probe.case("sequences"):
        counted = ops.arange(2**53, 2**53 + 393, 3, device=probe.device)
        probe.compare("arange", counted, np.arange(131) * 3 + 2**53)
        spaced = ops.linspace(-1, 2, 131, device=probe.device, dtype=probe.dtype)
        probe.compare("linspace", spaced, np.linspace(-1, 2, 131))


def sort(probe: Probe) -> None:
    for shape in ((13, 37), (2, 2101)):
        values = np.round(probe.randn(*shape) * 8)  # with ties, which must keep their order
        values[0, [1, 20]] = np.nan, -np.inf
        with probe.case(f"sort {shape}"):
            result = ops.sort(probe.tensor(values))
            probe.compare("the values", result.values, np.sort(values))
            probe.compare("the positions", result.indices, np.argsort(values, kind="stable"))
        with probe.case(f"topk of integers {shape}"):
            whole = probe.integers(2**40, *shape) - 2**39
            expected = np.argsort(-whole, kind="stable")[:, :5]
            probe.compare("the positions", ops.topk(probe.tensor(whole), 5).indices, expected)


def _added(table: Values, index: Values, source: Values, axis: int) -> Differentiated:
    places: list[Values] = [*np.indices(index.shape)]
    places[axis] = index
    result = table.copy()
    np.add.at(result, tuple(places), source)
    return result, lambda g: (g, g[tuple(places)])


def _scatter_add(table: Tensor, index: Tensor, source: Tensor, axis: int) -> Tensor:
    return ops.scatter_add(table, axis, index, source)


def scatter(probe: Probe) -> None:
    for table, picks, axis in (((13, 7), (13, 29), 1), ((7, 131), (29, 131), 0)):
        inputs = probe.randn(*table), probe.integers(7, *picks), probe.randn(*picks)
        probe.differentiate("scatter_add", _scatter_add, _added, *inputs, axis=axis)
    with probe.case("bincount"):
        values = probe.integers(11, 4099)
        probe.compare("the counts", ops.bincount(probe.tensor(values)), np.bincount(values))


def join(probe: Probe) -> None:
    for widths in ((4, 8, 12), (1, 37, 2) * 29):
        with probe.case(f"cat of {len(widths)} parts"):
            parts = [probe.randn(3, width) for width in widths]
            joined = ops.cat(map(probe.tensor, parts), 1)
            probe.compare("the floats", joined, np.concatenate(parts, 1))
            masks = [part > 0 for part in parts]
            probe.compare("the bools", ops.cat(map(probe.tensor, masks), 1), np.hstack(masks))


def _is_uniform(samples: Values) -> bool:
    """On [0, 1], by the test of Kolmogorov and Smirnov at a level of about 1e-5."""
    distance = np.abs(np.sort(samples) - np.linspace(0, 1, len(samples))).max()
    return bool(distance < 2.5 / math.sqrt(len(samples)))


def random(probe: Probe) -> None:
    count, device = 4099, probe.device
    with probe.case("random floats"):
        uniform = ops.rand(count, device=device, dtype=probe.dtype).numpy()
        probe.require(_is_uniform(uniform), "rand is not uniform")
        normal = ops.randn(count, device=device, dtype=probe.dtype).numpy()
        ranks = (1 + np.vectorize(math.erf)(normal / math.sqrt(2))) / 2
        probe.require(_is_uniform(ranks), "randn is not normal")
    with probe.case("random integers"):
        whole = ops.randint(-(2**40), 0, (count,), device=device).numpy()
        probe.require(_is_uniform(whole / 2**40 + 1), "randint is not uniform")
    with probe.case("multinomial"):
        weights = np.array([0, 1, 0, 5, 2, 0]) / 8
        drawn = ops.multinomial(probe.tensor(weights), count, replacement=True).numpy()
        shares = np.bincount(drawn, minlength=len(weights)) / count
        probe.require(np.allclose(shares, weights, 0.2, 0), f"the shares are {shares}")
