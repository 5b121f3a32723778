"""The base of the optimisers whose step is one kernel, and whose state is on the device."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from pyneedle._core import Array
from pyneedle.autograd import labels, scopes
from pyneedle.autograd.value import wrap
from pyneedle.optim import checks, saved_settings
from pyneedle.optim.groups import ParamGroup, Place
from pyneedle.optim.labels import label_optimiser
from pyneedle.optim.optimizer import Optimizer, Params
from pyneedle.runtime import rollback
from pyneedle.runtime.dtypes import computed_in, is_floating
from pyneedle.runtime.habits import habits
from pyneedle.runtime.unrecorded import unrecorded
from pyneedle.serialization.restoring import restore
from pyneedle.tensor import Tensor

Slot = tuple[Array | None, ...]
"""A parameter, its gradient, two moments, a step count, and the scales of 8-bit moments."""

STATELESS = "stateless"
"""In a state dict: the positions of frozen parameters that have no state yet."""


def fitted_moment(parameter: Tensor, old: Tensor | None) -> Tensor:
    """State in the parameter's own memory order, so that the kernel can walk both as flat.

    It has the values of `old` if that has as many elements, and else zeros. That of a 16-bit
    parameter is float32.
    """
    state = parameter._array.empty_like(computed_in(parameter.dtype))
    if old is None or old.size != state.size:
        state.assign(0)
    else:
        state.assign(old.to(parameter.device)._array.reshape(state.shape))
    return wrap(state)


def _is_trained(parameter: Tensor) -> bool:
    return parameter._requires_grad or parameter._grad is not None


def _position_in(key: str) -> int:
    return int(key.rpartition(".")[2])


@contextlib.contextmanager
def _unchanged_on_failure(optimizer: Optimizer) -> Iterator[None]:
    before = rollback.Attributes(optimizer)
    try:
        yield
    except BaseException:
        before.restore()
        raise


class Setting:
    """An optimiser's attribute that stands for the entry of that name in every group."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: Optimizer | None, _owner: type | None = None) -> Any:
        if optimizer is None:
            return self
        values = [group[self._name] for group in optimizer.param_groups]
        if len(set(values)) != 1:
            raise ValueError(
                f"the groups differ in {self._name}, which is {values}: read "
                f"param_groups[i][{self._name!r}]"
            )
        return values[0]

    def __set__(self, optimizer: Optimizer, value: Any) -> None:
        for group in vars(optimizer).get("param_groups", ()):
            group[self._name] = value


class FusedOptimizer(Optimizer):
    """Keeps all that changes on the device, and allocates it at construction.

    The state follows a parameter that is later given another shape, dtype or device. A frozen
    parameter gets its state only when it is thawed or given a gradient.
    """

    _settings: ClassVar = {"lr": math.inf, "weight_decay": math.inf}
    lr = Setting()
    weight_decay = Setting()
    _followed: object = None
    """What `_follow_parameters` last saw."""

    def __init__(self, params: Params, lr: float | None, **settings: Any) -> None:
        if rollback.thread.current is not None:
            rollback.thread.current.allow("set the learning rate")
        if lr is None:
            lr = 0.01 if habits.high_default_rate else 0.001
        super().__init__(params, {"lr": lr, **settings})
        self._buffers: list[int] = []
        self._fitted: dict[Tensor, object] = {}
        self._stateless: dict[Tensor, ParamGroup] = {}
        self._make_state()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fitted": {}, "_buffers": [], "_followed": None, "_stateless": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {"_buffers": [], "_stateless": {}, **state}  # a pickle of version 0.1 has neither
        if "_lr" in state:  # a pickle from before there were groups
            state["lr"] = state.pop("_lr")
            state["defaults"] = {name: state.pop(name) for name in self._settings}
        super().__setstate__(state)
        if "initial_lr" in state:
            self.param_groups[0]["initial_lr"] = vars(self).pop("initial_lr")

    def _register(self) -> None:
        if type(self).step is not FusedOptimizer.step:
            super()._register()

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            self._make_state()
        except BaseException:
            self.param_groups.pop()
            raise

    def _make_state(self) -> None:
        scopes.in_role(labels.OPTIMISER_STATE, self._follow_parameters)
        if scopes.active:
            label_optimiser(self)

    def _form_of(self, parameter: Tensor, group: ParamGroup) -> tuple[object, ...]:
        """What the parameter's state was made for."""
        array = parameter._array
        return array.device, array.dtype, array.shape

    def _fit_state(self, parameter: Tensor, group: ParamGroup) -> None:
        """Make the parameter's state, or bring it to the parameter's shape, dtype and device."""
        raise NotImplementedError

    def _has_state(self, parameter: Tensor) -> bool:
        raise NotImplementedError

    def _state_of(self, parameter: Tensor, settings: Mapping[str, Any]) -> dict[str, Tensor]:
        """By name, the tensors that the parameter has under these settings."""
        raise NotImplementedError

    def _slot(self, parameter: Tensor, gradient: Array, settings: Mapping[str, Any]) -> Slot:
        raise NotImplementedError

    def _launch(self, slots: list[Slot], rate: Array, settings: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def _check_parameters(self) -> None:
        if not all(isinstance(group, ParamGroup) for group in self.param_groups):
            raise TypeError("a dict was put into param_groups: pass it to add_param_group instead")
        params = self.params
        for position, parameter in enumerate(params):
            if not isinstance(parameter, Tensor) or not is_floating(parameter.dtype):
                got = getattr(parameter, "dtype", type(parameter).__name__)
                raise TypeError(f"parameter {position} must be a Tensor of floats, not {got}")
        buffers = [parameter._array.buffer_id for parameter in params]
        if buffers != self._buffers and not habits.unchecked_parameters:
            checks.refuse_overlaps(params)
            self._buffers[:] = buffers

    def _fit(self, parameter: Tensor, group: ParamGroup) -> None:
        if self._fitted.get(parameter) != (form := self._form_of(parameter, group)):
            rollback.before_setting(self)
            self._fit_state(parameter, group)
            self._fitted[parameter] = form

    def _give_state(self, parameters: Iterable[Tensor]) -> None:
        """Outside any captured step, whose budget would otherwise have to hold that state."""
        for parameter in parameters:
            rollback.before_setting(self)
            unrecorded(functools.partial(self._fit, parameter, self._stateless[parameter]))
            del self._stateless[parameter]

    def _follow_parameters(self) -> None:
        seen = rollback.rebindings, self._membership
        if seen != self._followed:
            self._check_parameters()
            stateless = {}
            for group in self.param_groups:
                group.keep_rates_at((each.device, each.dtype) for each in group.params)
                for parameter in group.params:
                    is_due = _is_trained(parameter) and parameter not in self._stateless
                    if is_due or self._has_state(parameter):
                        self._fit(parameter, group)
                    else:
                        stateless[parameter] = group
            self._followed, self._stateless = seen, stateless
        self._give_state([*filter(_is_trained, self._stateless)])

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
        # All slots come first, so that running out of memory for new state updates nothing.
        launches = [launch for group in self.param_groups for launch in self._launches(group)]
        for slots, rate, settings in launches:
            self._launch(slots, rate, settings)

    def _launches(self, group: ParamGroup) -> list[tuple[list[Slot], Array, dict[str, Any]]]:
        # The rate is read on the device alone, so that a static step does not depend on it.
        settings = {name: group[name] for name in self._settings if name != "lr"}
        slots: dict[Place, list[Slot]] = {place: [] for place in group.device_rates}
        for parameter in group.params:
            if (gradient := parameter.grad) is None:
                continue
            array = parameter._array
            if habits.rebound_storage:
                parameter._array = array.copy(array.dtype)
                parameter._set_grad(gradient.detach(), is_pending=False)
            slots[array.device, array.dtype].append(
                self._slot(parameter, gradient._array, settings)
            )
        return [
            (each, group.device_rates[place], settings) for place, each in slots.items() if each
        ]

    def _named_tensors(self, settings: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """The state that there is with these settings for the groups. It is made if it is due."""
        self._follow_parameters()
        pairs = zip(self.param_groups, settings, strict=True)
        states = [
            {} if each in self._stateless else self._state_of(each, chosen)
            for group, chosen in pairs
            for each in group.params
        ]
        return {
            f"{name}.{position}": tensor.detach()
            for position, state in enumerate(states)
            for name, tensor in state.items()
        }

    def state_dict(self) -> dict[str, Any]:
        """The settings, and views of the state: `m.3` is the first moment of `params[3]`."""
        tensors = self._named_tensors(self.param_groups)
        settings = saved_settings.write(self.param_groups, self._settings)
        state = {"kind": type(self).__name__, **settings, **tensors}
        if self._stateless:
            state[STATELESS] = [i for i, each in enumerate(self.params) if each in self._stateless]
        return state

    def _converted(self, saved: dict[str, Any]) -> dict[str, Any]:
        """A state dict's tensors, in the form in which this optimiser keeps them."""
        return saved

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the settings, and write the state in place. If anything misfits, nothing changes."""
        kind = type(self).__name__
        if state.get("kind") != kind:
            raise ValueError(
                f"this is {kind}, but the state is of {state.get('kind', 'no optimiser')}"
            )
        settings, problems = saved_settings.read(state, self.param_groups, self._settings)
        others = {"kind", STATELESS, saved_settings.GROUPS, *self._settings}
        tensors = {key: state[key] for key in state if key not in others}
        unsaved = checks.positions(STATELESS, state.get(STATELESS, ()), len(self.params))
        self._follow_parameters()
        with _unchanged_on_failure(self):
            saved_ones = (each for i, each in enumerate(self.params) if i not in unsaved)
            self._give_state([each for each in saved_ones if each in self._stateless])
            targets = self._named_tensors(settings)
            fresh = [targets.pop(key) for key in [*targets] if _position_in(key) in unsaved]
            restore(targets, self._converted(tensors), kind, problems=problems)
        for tensor in fresh:
            tensor._array.assign(0)
        for group, saved in zip(self.param_groups, settings, strict=True):
            group.update({name: saved[name] for name in self._settings})
