"""The gradient of a table whose rows were picked, as those rows alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pyneedle import _core
from pyneedle._core import Array, Opcode, elementwise
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import DType


class Rows(NamedTuple):
    """Stands for a table of zeros with `values` added at `positions`."""

    values: Array
    positions: Array
    row_axes: int
    is_transposed: bool = False
    """Whether the table is a matrix that lies column by column."""

    def zeros(self, shape: Shape, dtype: DType) -> Array:
        """A table in the layout of the one that was picked from."""
        if self.is_transposed:
            return _core.full(self.values.device, shape[::-1], dtype, 0).swap_axes(0, 1)
        return _core.full(self.values.device, shape, dtype, 0)

    def add_to(self, table: Array) -> None:
        is_by_columns = table.ndim == 2 and self.row_axes == 1 and not table.is_contiguous
        # The kernel would work on a row-major copy, which a few elements' positions can spare.
        if is_by_columns and table.swap_axes(0, 1).is_contiguous and self._is_sparse_in(table):
            positions = self._positions_by_columns(*table.shape)
            _core.scatter(table.swap_axes(0, 1), 2, positions, self.values, True)
        else:
            _core.scatter(table, self.row_axes, self.positions, self.values, True)

    def _is_sparse_in(self, table: Array) -> bool:
        return self.values.size * self.positions.dtype.itemsize < table.size * table.dtype.itemsize

    def _positions_by_columns(self, height: int, width: int) -> Array:
        """Of each element. Those of a row that has no position are negative."""
        rows = self.positions.reshape((*self.positions.shape, 1))
        is_absent = elementwise(Opcode.less, (rows, 0))
        rows = elementwise(Opcode.where, (is_absent, -height * width, rows))
        columns = _core.empty(rows.device, (width,), rows.dtype)
        _core.fill_sequence(columns, 0, height)
        return elementwise(Opcode.add, (rows, columns))


def add_all_or_none(additions: Sequence[tuple[Array, Rows]]) -> None:
    """For row-major tables of float32 or float64, whose rows can be put back with no memory."""
    before = [
        (table, rows.row_axes, positions, _core.gather(table, rows.row_axes, positions))
        for table, rows in additions
        for positions in [rows.positions.contiguous()]
    ]
    try:
        for table, rows in additions:
            rows.add_to(table)
    except BaseException:
        for table, row_axes, positions, values in before:
            _core.scatter(table, row_axes, positions, values, False)
        raise
