"""Recurrent layers. Sequences are (T, B, features), or (B, T, features) with `batch_first`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from pyneedle import init, ops
from pyneedle.backend import DeviceLike
from pyneedle.nn.module import Module, Parameter
from pyneedle.nn.sizes import check_positive, check_shape
from pyneedle.ops.arguments import as_flag
from pyneedle.ops.dropout import check_probability
from pyneedle.ops.recurrent import lstm_cell
from pyneedle.runtime.dtypes import is_floating
from pyneedle.tensor import Tensor

__all__ = ["LSTM", "RNN", "LSTMCell", "RNNCell"]

_NONLINEARITIES = {"tanh": ops.tanh, "relu": ops.relu}

LSTMState = tuple[Tensor, Tensor]


class _Cell(Module):
    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        if isinstance(bias, str):
            raise TypeError(f"bias comes before the nonlinearity here: pass nonlinearity={bias!r}")
        check_positive(self, input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bool(bias)
        bound = 1 / math.sqrt(hidden_size)

        def draw(*rows: int) -> Parameter:
            shape = (*rows, self._gates * hidden_size)
            return Parameter(init.rand(shape, low=-bound, high=bound, device=device, dtype=dtype))

        self.W_ih = draw(input_size)
        self.W_hh = draw(hidden_size)
        self.bias_ih = draw() if bias else None
        self.bias_hh = draw() if bias else None

    def _project(self, x: Tensor) -> Tensor:
        """The input's share of the gates, for all steps in one product."""
        if self.bias_ih is None or self.bias_hh is None:
            return ops.linear(x, self.W_ih)
        return ops.linear(x, self.W_ih, self.bias_ih + self.bias_hh)

    def _state(self, given: Tensor | None, like: Tensor) -> Tensor:
        shape = (like.shape[-2], self.hidden_size)
        if given is None:
            return init.zeros(shape, device=like.device, dtype=like.dtype)
        return check_shape(self, "a state", given, *shape)


class RNNCell(_Cell):
    """nonlinearity(X @ W_ih + bias_ih + h @ W_hh + bias_hh)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        if nonlinearity not in _NONLINEARITIES:
            raise ValueError(f'nonlinearity must be "tanh" or "relu", not {nonlinearity!r}')
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, X: Tensor, h: Tensor | None = None) -> Tensor:
        projected = self._project(check_shape(self, "an input", X, "B", self.input_size))
        return self._advance(projected, self._state(h, projected))

    def _advance(self, projected: Tensor, h: Tensor) -> Tensor:
        return _NONLINEARITIES[self.nonlinearity](projected + ops.linear(h, self.W_hh))

    def _unroll(self, x: Tensor, h: Tensor | None) -> tuple[Tensor, Tensor]:
        projected = self._project(x)
        h = self._state(h, projected)
        if x.shape[0] == 0:
            # Empty, but made of every parameter, so that each gets a gradient.
            return self._advance(projected, h), h
        outputs = []
        for step in ops.split(projected, 0):
            h = self._advance(step, h)
            outputs.append(h)
        return ops.stack(outputs, 0), h


class LSTMCell(_Cell):
    """The weights are four times as wide as the state, for the gates i, f, g and o."""

    _gates = 4

    def forward(self, X: Tensor, h: LSTMState | None = None) -> LSTMState:
        projected = self._project(check_shape(self, "an input", X, "B", self.input_size))
        state = self._pair(h, X if is_floating(X.dtype) else projected)
        return lstm_cell(projected, self.W_hh, *state)

    def _pair(self, given: LSTMState | None, like: Tensor) -> LSTMState:
        h, c = (None, None) if given is None else _as_pair(self, given)
        return self._state(h, like), self._state(c, like)

    def _unroll(self, x: Tensor, state: LSTMState | None) -> tuple[Tensor, LSTMState]:
        projected = self._project(x)
        return ops.lstm(projected, self.W_hh, *self._pair(state, projected))


def _as_pair(layer: Module, state: LSTMState) -> LSTMState:
    if isinstance(state, Tensor) or len(state) != 2:
        raise TypeError(f"{type(layer).__name__}'s state must be a pair (h, c) of Tensors")
    return state


class _Stack(Module):
    """Layers of cells. With two directions, each layer's second cell reads from the end."""

    # For pickles from before these settings.
    batch_first = bidirectional = False
    dropout = 0.0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        bias: bool,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
    ) -> None:
        super().__init__()
        check_positive(self, num_layers=num_layers)
        self.input_size, self.hidden_size = input_size, hidden_size
        self.num_layers, self.bias = num_layers, bool(bias)
        self.batch_first = as_flag("batch_first", batch_first)
        self.dropout = check_probability(dropout)
        self.bidirectional = as_flag("bidirectional", bidirectional)

    @property
    def _directions(self) -> int:
        return 2 if self.bidirectional else 1

    def _input_sizes(self) -> list[int]:
        """For each cell."""
        ways = self._directions
        return [self.input_size] * ways + [ways * self.hidden_size] * ways * (self.num_layers - 1)

    def _time_first(self, x: Tensor, *states: Tensor) -> Tensor:
        """The input as (T, B, features), once it and the states have been checked."""
        check_shape(self, "an input", x, *("BT" if self.batch_first else "TB"), self.input_size)
        x = x.transpose((0, 1)) if self.batch_first else x
        cells = self.num_layers * self._directions
        for state in states:
            check_shape(self, "a state", state, cells, x.shape[1], self.hidden_size)
        return x

    def _run(
        self, cells: Sequence[RNNCell | LSTMCell], x: Tensor, states: Sequence[Any] | None
    ) -> tuple[Tensor, list[Any]]:
        """The last layer's output, and each cell's last state."""
        last, ways = [], self._directions
        for first in range(0, len(cells), ways):
            if first and self.dropout:
                x = ops.dropout(x, self.dropout, self.training)
            outputs = []
            for at in range(first, first + ways):
                given = None if states is None else states[at]
                output, state = cells[at]._unroll(x if at == first else x.flip(0), given)
                outputs.append(output if at == first else output.flip(0))
                last.append(state)
            x = outputs[0] if ways == 1 else ops.cat(outputs, 2)
        return x.transpose((0, 1)) if self.batch_first else x, last


class RNN(_Stack):
    """Returns the last layer's output (T, B, D * H), and each cell's last state (L * D, B, H), for
    D directions."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
        *,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        )
        self.nonlinearity = nonlinearity
        self.rnn_cells = [
            RNNCell(size, hidden_size, bias, nonlinearity, device, dtype)
            for size in self._input_sizes()
        ]

    def forward(self, X: Tensor, h0: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x = self._time_first(X, *(() if h0 is None else (h0,)))
        output, last = self._run(self.rnn_cells, x, None if h0 is None else ops.unbind(h0))
        return output, ops.stack(last, 0)


class LSTM(_Stack):
    """Returns the last layer's output (T, B, D * H), and each cell's last (h, c), both
    (L * D, B, H), for D directions."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
        *,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        )
        self.lstm_cells = [
            LSTMCell(size, hidden_size, bias, device, dtype) for size in self._input_sizes()
        ]

    def forward(self, X: Tensor, h: LSTMState | None = None) -> tuple[Tensor, LSTMState]:
        x = self._time_first(X, *(() if h is None else _as_pair(self, h)))
        states = None if h is None else list(zip(*map(ops.unbind, h), strict=True))
        output, last = self._run(self.lstm_cells, x, states)
        hidden, cells = zip(*last, strict=True)
        return output, (ops.stack(hidden, 0), ops.stack(cells, 0))
