"""What all optimisers share."""

from __future__ import annotations

import math
from collections.abc import Iterable

from pyneedle import _core
from pyneedle._core import Array, Device
from pyneedle.arrays import DType
from pyneedle.autograd import modes
from pyneedle.autograd.value import wrap
from pyneedle.tensor import Tensor

Slot = tuple[Array, Array, Array | None, Array | None, Array | None]
"""A parameter, its gradient, two moments and a step count."""


class Optimizer:
    """The base for hand-written optimisers, too."""

    def __init__(self, params: Iterable[Tensor]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimiser takes a list of tensors, not one tensor")
        self.params = list(dict.fromkeys(params))

    def step(self) -> None:
        raise NotImplementedError

    def reset_grad(self) -> None:
        for parameter in self.params:
            parameter.grad = None

    def zero_grad(self) -> None:
        self.reset_grad()


def check_range(name: str, value: float, below: float = math.inf) -> float:
    if not 0 <= value < below:
        raise ValueError(f"{name} must be at least 0 and below {below}, but is {value}")
    return float(value)


def zero_state(parameter: Tensor) -> Tensor:
    """Zeros in the parameter's own memory order, so that the kernel can walk both as flat."""
    state = parameter._array.empty_like(parameter.dtype)
    state.assign(0)
    return wrap(state)


class FusedOptimizer(Optimizer):
    """Keeps all that changes on the device, and allocates it at construction."""

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        super().__init__(params)
        self._rates: dict[tuple[Device, DType], Array] = {}
        for position, parameter in enumerate(self.params):
            if not isinstance(parameter, Tensor) or parameter.dtype.kind != "f":
                got = getattr(parameter, "dtype", type(parameter).__name__)
                raise TypeError(f"parameter {position} must be a Tensor of floats, not {got}")
            group = parameter.device, parameter.dtype
            if group not in self._rates:
                self._rates[group] = _core.empty(parameter.device, (), parameter.dtype)
        self.lr = lr

    @property
    def lr(self) -> float:
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = check_range("lr", value)
        for rate in self._rates.values():
            rate.assign(self._lr)

    def _slot(self, parameter: Tensor, gradient: Array) -> Slot:
        raise NotImplementedError

    def _launch(self, slots: list[Slot], rate: Array) -> None:
        raise NotImplementedError

    def step(self) -> None:
        """Update every parameter that has a gradient."""
        groups: dict[tuple[Device, DType], list[Slot]] = {group: [] for group in self._rates}
        for parameter in self.params:
            if parameter.grad is None:
                continue
            array = parameter._array
            slots = groups.get((array.device, array.dtype))
            if slots is None:
                raise ValueError(
                    f"a parameter became {array.dtype} on {array.device.id} after its optimiser "
                    "was made: make the optimiser last"
                )
            if modes.course:
                parameter._array = array.copy(array.dtype)
                parameter.grad = parameter.grad.detach()
            slots.append(self._slot(parameter, parameter.grad._array))
        for group, slots in groups.items():
            if slots:
                self._launch(slots, self._rates[group])
