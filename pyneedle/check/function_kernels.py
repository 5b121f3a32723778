"""Rounding, remainders, powers and the rectifiers, copies between layouts, padding and resizing."""

from __future__ import annotations

from functools import partial

import numpy as np

from pyneedle import ops
from pyneedle.check.probe import Probe
from pyneedle.check.reference import Differentiated, Values


def functions(probe: Probe) -> None:
    # Quarters, so that some values are whole and some lie halfway.
    values = probe.integers(81, 3, 131) / 4 - 10
    x = probe.tensor(values)
    with probe.case("rounding"):
        for name in ("floor", "ceil", "trunc", "round", "sign"):
            probe.compare(name, getattr(ops, name)(x), getattr(np, name)(values))
    for dividends, divisor in ((values, -0.75), (probe.integers(2000, 131) - 1000, 7)):
        with probe.case(f"division by {divisor}"):
            probe.compare("//", probe.tensor(dividends) // divisor, dividends // divisor)
            probe.compare("%", probe.tensor(dividends) % divisor, dividends % divisor)
    with probe.case("powers and rectifiers"):
        probe.compare("an odd power", x**5, values**5)
        probe.compare("rsqrt", ops.rsqrt(x + 11), (values + 11) ** -0.5)
        probe.compare("relu6", ops.relu6(x), values.clip(0, 6))
        probe.compare("leaky_relu", ops.leaky_relu(x, 0.25), np.maximum(values, values / 4))
    with probe.case("special values"):
        special = np.array([np.nan, np.inf, -np.inf, 0.0])
        for name in ("isnan", "isinf", "isfinite", "floor"):
            result = getattr(ops, name)(probe.tensor(special))
            probe.compare(name, result, getattr(np, name)(special))


def layouts(probe: Probe) -> None:
    values = probe.randn(3, 37, 43)
    x = probe.tensor(values)
    for order in ((0, 2, 1), (1, 2, 0), (2, 1, 0)):
        with probe.case(f"axes in the order {order}"):
            probe.compare("the copy", x.permute(order).contiguous(), values.transpose(order))
    with probe.case("rearranging"):
        probe.compare("tril", x.tril(), np.tril(values))
        probe.compare("roll", x.roll(5, 2), np.roll(values, 5, 2))
        mirrored = np.pad(values, ((0, 0), (0, 0), (9, 2)), "reflect")
        probe.compare("pad", ops.pad(x, (9, 2), "reflect"), mirrored)
        for dtype in ("uint8", "int64"):
            whole = probe.integers(200, 5, 7).astype(dtype)
            padded = ops.pad(probe.tensor(whole), (1, 1, 1, 1), value=3)
            probe.compare(f"pad of {dtype}", padded, np.pad(whole, 1, constant_values=3))


def _resizing_matrix(extent: int, length: int) -> Values:
    places = (np.arange(length) + 0.5) * extent / length - 0.5
    return np.stack([np.interp(places, np.arange(extent), unit) for unit in np.eye(extent)], 1)


def _bilinear(x: Values, size: tuple[int, int]) -> Differentiated:
    rows, columns = map(_resizing_matrix, x.shape[2:], size)
    return rows @ x @ columns.T, lambda g: (rows.T @ g @ columns,)


def resample(probe: Probe) -> None:
    bilinear = partial(ops.interpolate, mode="bilinear")
    for size in ((13, 18), (2, 3)):
        probe.differentiate("bilinear", bilinear, _bilinear, probe.randn(2, 3, 7, 9), size=size)
    with probe.case("nearest, with the channels last"):
        values = probe.randn(2, 5, 4, 19).transpose(0, 3, 1, 2)
        x = probe.tensor(values.transpose(0, 2, 3, 1)).permute(0, 3, 1, 2)
        expected = values.repeat(2, 2).repeat(2, 3)
        probe.compare("the value", ops.interpolate(x, scale_factor=2), expected)
