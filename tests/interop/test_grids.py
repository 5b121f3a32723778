"""A launch's grid, with a stand-in for numba-dpex. tests/dpex needs a build of its own."""

from types import SimpleNamespace

import numpy as np
import pytest

from pyneedle import dpex


class Range(tuple):
    def __new__(cls, *extents):
        return super().__new__(cls, extents)


@pytest.mark.parametrize(
    ("grid", "extents"),
    [(6, (6,)), (np.prod((2, 3)), (6,)), (np.array([2, 3]), (2, 3)), ((), (1,))],
)
def test_a_grid_is_made_of_plain_integers(monkeypatch, grid, extents):
    monkeypatch.setattr(dpex, "_numba_dpex", lambda: SimpleNamespace(Range=Range, NdRange=Range))
    made = dpex._range(grid)
    assert made == extents and {type(extent) for extent in made} == {int}
