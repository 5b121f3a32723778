"""What all optimisers share."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from pyneedle import _core
from pyneedle._core import Array, Device
from pyneedle.autograd import labels, scopes
from pyneedle.autograd.value import wrap
from pyneedle.optim import checks
from pyneedle.optim.clipping import clip_grad_norm
from pyneedle.optim.labels import label_optimiser, note_class, note_hand_written
from pyneedle.runtime import rollback
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import DType, is_floating
from pyneedle.runtime.habits import habits
from pyneedle.serialization.restoring import restore
from pyneedle.tensor import Tensor

Slot = tuple[Array, Array, Array | None, Array | None, Array | None]
"""A parameter, its gradient, two moments and a step count."""


class Optimizer:
    """The base for hand-written optimisers, too."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        note_class(cls)

    def __init__(self, params: Iterable[Tensor]) -> None:
        self.params = checks.listed(params)
        self._register()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._register()

    def _register(self) -> None:
        if type(self).step is not FusedOptimizer.step:
            note_hand_written(self)

    def step(self) -> None:
        raise NotImplementedError

    def reset_grad(self) -> None:
        for parameter in self.params:
            parameter.grad = None

    def zero_grad(self) -> None:
        self.reset_grad()

    def clip_grad_norm(self, max_norm: float = 0.25) -> Tensor:
        """Scale the gradients to a joint L2 norm of at most `max_norm`. Returns the norm before."""
        return clip_grad_norm(self.params, max_norm)


def check_range(name: str, value: float, below: float = math.inf) -> float:
    if not (hasattr(value, "__float__") and 0 <= value < below):
        raise ValueError(f"{name} must be at least 0 and below {below}, but is {value!r}")
    return float(value)


def fitted_moment(parameter: Tensor, old: Tensor | None) -> Tensor:
    """State in the parameter's own memory order, so that the kernel can walk both as flat.

    It has the values of `old` if that has as many elements, and else zeros.
    """
    state = parameter._array.empty_like(parameter.dtype)
    if old is None or old.size != state.size:
        state.assign(0)
    else:
        state.assign(old.to(parameter.device)._array.reshape(state.shape))
    return wrap(state)


class FusedOptimizer(Optimizer):
    """Keeps all that changes on the device, and allocates it at construction.

    The state follows a parameter that is later given another shape, dtype or device.
    """

    _settings: ClassVar[Mapping[str, float]] = {"lr": math.inf, "weight_decay": math.inf}
    """The attributes that a state dict holds, each with the bound that it must stay below."""
    _optional_settings: ClassVar[tuple[str, ...]] = ()
    """Those that may be None."""
    _lr: float
    _followed: object = None
    """What `_follow_parameters` last saw."""

    def __init__(self, params: Iterable[Tensor], lr: float | None) -> None:
        super().__init__(params)
        self._buffers: list[int] = []
        self._rates: dict[tuple[Device, DType], Array] = {}
        self._fitted: dict[Tensor, tuple[Device, DType, Shape]] = {}
        self.lr = (0.01 if habits.high_default_rate else 0.001) if lr is None else lr
        scopes.in_role(labels.OPTIMISER_STATE, self._follow_parameters)
        if scopes.active:
            label_optimiser(self)

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own rates on the device, at its first step."""
        return {**vars(self), "_rates": {}, "_fitted": {}, "_buffers": [], "_followed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_buffers": [], **state})  # a pickle of version 0.1 has none

    @property
    def lr(self) -> float:
        if rollback.thread.current is not None:
            rollback.thread.current.reads_rate(self)
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        if (changes := rollback.thread.current) is not None:
            changes.allow("set the learning rate")
            if hasattr(self, "_lr"):  # a replay may fail after it has written the new one
                changes.then.append(functools.partial(setattr, self, "lr", self._lr))
        self._lr = check_range("lr", value)
        for rate in self._rates.values():
            rate.assign(self._lr)

    def _fit_state(self, parameter: Tensor) -> None:
        """Make the parameter's state, or bring it to the parameter's shape, dtype and device."""
        raise NotImplementedError

    def _slot(self, parameter: Tensor, gradient: Array) -> Slot:
        raise NotImplementedError

    def _launch(self, slots: list[Slot], rate: Array) -> None:
        raise NotImplementedError

    def _tables(self, settings: Mapping[str, Any]) -> dict[str, dict[Tensor, Tensor]]:
        """By name, the tensors that each parameter has under these settings."""
        raise NotImplementedError

    def _follow_parameters(self) -> None:
        seen = rollback.rebindings, list(map(id, self.params))
        if seen == self._followed:
            return
        moved, buffers = False, []
        for position, parameter in enumerate(self.params):
            if not isinstance(parameter, Tensor) or not is_floating(parameter.dtype):
                got = getattr(parameter, "dtype", type(parameter).__name__)
                raise TypeError(f"parameter {position} must be a Tensor of floats, not {got}")
            array = parameter._array
            buffers.append(array.buffer_id)
            device, dtype, _ = form = array.device, array.dtype, array.shape
            if self._fitted.get(parameter) != form:
                rollback.before_setting(self)
                if (device, dtype) not in self._rates:
                    self._rates[device, dtype] = _core.full(device, (), dtype, self._lr)
                self._fit_state(parameter)
                self._fitted[parameter] = form
                moved = True
        if buffers != self._buffers and not habits.unchecked_parameters:
            checks.refuse_overlaps(self.params)
            self._buffers[:] = buffers
        if moved:
            groups = {form[:2] for form in self._fitted.values()}
            self._rates = {group: self._rates[group] for group in self._rates if group in groups}
        self._followed = seen

    def step(self) -> None:
        """Update every parameter that has a gradient."""
        if rollback.thread.current is not None:
            rollback.thread.current.before_step(self)
        scopes.in_role(labels.OPTIMISER_STATE, self._update)
        if scopes.active and (id(self) not in labels.paths or habits.rebound_storage):
            labels.remember(labels.paths, self)
            label_optimiser(self)

    def _update(self) -> None:
        self._follow_parameters()
        groups: dict[tuple[Device, DType], list[Slot]] = {group: [] for group in self._rates}
        for parameter in self.params:
            if (gradient := parameter.grad) is None:
                continue
            array = parameter._array
            if habits.rebound_storage:
                parameter._array = array.copy(array.dtype)
                parameter._set_grad(gradient.detach(), is_pending=False)
            groups[array.device, array.dtype].append(self._slot(parameter, gradient._array))
        for group, slots in groups.items():
            if slots:
                self._launch(slots, self._rates[group])

    def _named_tensors(self, settings: Mapping[str, Any]) -> dict[str, Tensor]:
        self._follow_parameters()
        return {
            f"{name}.{position}": table[parameter].detach()
            for name, table in self._tables(settings).items()
            for position, parameter in enumerate(self.params)
        }

    def state_dict(self) -> dict[str, Any]:
        """The settings, and views of the state: `m.3` is the first moment of `params[3]`."""
        settings = {name: getattr(self, name) for name in self._settings}
        return {"kind": type(self).__name__, **settings, **self._named_tensors(settings)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the settings, and write the state in place. If anything misfits, nothing changes."""
        kind, problems = type(self).__name__, []
        if state.get("kind") != kind:
            raise ValueError(
                f"this is {kind}, but the state is of {state.get('kind', 'no optimiser')}"
            )
        for name, below in self._settings.items():
            value = state.get(name, "missing")
            in_range = isinstance(value, int | float) and 0 <= value < below
            if not in_range and not (value is None and name in self._optional_settings):
                problems.append(f"{name} must be at least 0 and below {below}, but is {value}")
        tensors = {key: state[key] for key in state if key != "kind" and key not in self._settings}
        restore(self._named_tensors(state), tensors, kind, problems=problems)
        for name in self._settings:
            setattr(self, name, state[name])
