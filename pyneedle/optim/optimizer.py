"""What all optimisers share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from pyneedle._core import Array
from pyneedle.autograd import labels, scopes
from pyneedle.autograd.value import wrap
from pyneedle.optim import checks, saved_settings
from pyneedle.optim.clipping import clip_grad_norm
from pyneedle.optim.groups import ParamGroup, Place
from pyneedle.optim.labels import label_optimiser, note_class, note_hand_written
from pyneedle.runtime import rollback
from pyneedle.runtime.dtypes import computed_in, is_floating
from pyneedle.runtime.habits import habits
from pyneedle.serialization.restoring import restore
from pyneedle.tensor import Tensor

Slot = tuple[Array | None, ...]
"""A parameter, its gradient, two moments, a step count, and the scales of 8-bit moments."""


Params = Iterable[Tensor] | Iterable[Mapping[str, Any]]
"""Parameters, or groups of them: dicts with "params" and the settings that differ."""


class Optimizer:
    """The base for hand-written optimisers, too.

    One that reads its settings from `param_groups` passes their `defaults`, as in PyTorch.
    """

    _settings: ClassVar[Mapping[str, float]] = {}
    """Those that are checked, each with the bound that it must stay below."""
    _fixed_settings: ClassVar[tuple[str, ...]] = ()
    """Those that a group keeps from its creation, and that are no part of a state dict."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        note_class(cls)

    def __init__(self, params: Params, defaults: Mapping[str, Any] | None = None) -> None:
        self.defaults = dict(defaults or {})
        self.param_groups = [self._new_group(given) for given in checks.as_groups(params)]
        checks.refuse_repeats(group.params for group in self.param_groups)
        if not (self.params or habits.unchecked_parameters):
            raise ValueError("the optimiser got no parameters: is each weight an nn.Parameter?")
        self._register()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "params" in state:  # a pickle from before there were groups
            self.params = vars(self).pop("params")
        self._register()

    @property
    def params(self) -> Sequence[Tensor]:
        """Those of all groups, in order. With one group, this is the group's own list."""
        lists: list[list[Tensor]] = [group["params"] for group in self.param_groups]
        return lists[0] if len(lists) == 1 else tuple(itertools.chain(*lists))

    @params.setter
    def params(self, params: Iterable[Tensor]) -> None:
        if "param_groups" not in vars(self):  # a subclass that does not call this constructor
            vars(self).setdefault("defaults", {})
            self.param_groups = [self._new_group({"params": []})]
        if len(self.param_groups) != 1:
            raise ValueError('this optimiser has several groups: set one\'s "params" instead')
        self.param_groups[0]["params"][:] = params

    @property
    def _membership(self) -> list[list[int]]:
        """Changes when a group or a parameter comes or goes."""
        return [[id(group), *map(id, group["params"])] for group in self.param_groups]

    def _new_group(self, given: Mapping[str, Any]) -> ParamGroup:
        if not isinstance(given, Mapping):
            raise TypeError(f'a group is a dict with "params", not {type(given).__name__}')
        return ParamGroup(given, self.defaults, self._settings, self._fixed_settings)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters. A setting that the dict leaves out is the constructor's."""
        groups = [*self.param_groups, self._new_group(param_group)]
        checks.refuse_repeats(group.params for group in groups)
        if rollback.thread.current is not None:
            rollback.thread.current.allow("add a parameter group")
        rollback.before_setting(self)
        self.param_groups.append(groups[-1])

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

    The state follows a parameter that is later given another shape, dtype or device.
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
        self._make_state()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fitted": {}, "_buffers": [], "_followed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {"_buffers": [], **state}  # a pickle of version 0.1 has none
        if "_lr" in state:  # a pickle from before there were groups
            state["lr"] = state.pop("_lr")
            state["defaults"] = {name: state.pop(name) for name in self._settings}
        super().__setstate__(state)
        if "initial_lr" in state:
            self.param_groups[0]["initial_lr"] = vars(self).pop("initial_lr")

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

    def _follow_parameters(self) -> None:
        seen = rollback.rebindings, self._membership
        if seen == self._followed:
            return
        self._check_parameters()
        for group in self.param_groups:
            group.keep_rates_at((each.device, each.dtype) for each in group.params)
            for parameter in group.params:
                if self._fitted.get(parameter) != (form := self._form_of(parameter, group)):
                    rollback.before_setting(self)
                    self._fit_state(parameter, group)
                    self._fitted[parameter] = form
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
        states = [self._state_of(each, chosen) for group, chosen in pairs for each in group.params]
        return {
            f"{name}.{position}": tensor.detach()
            for position, state in enumerate(states)
            for name, tensor in state.items()
        }

    def state_dict(self) -> dict[str, Any]:
        """The settings, and views of the state: `m.3` is the first moment of `params[3]`."""
        tensors = self._named_tensors(self.param_groups)
        settings = saved_settings.write(self.param_groups, self._settings)
        return {"kind": type(self).__name__, **settings, **tensors}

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
        others = {"kind", saved_settings.GROUPS, *self._settings}
        tensors = {key: state[key] for key in state if key not in others}
        restore(self._named_tensors(settings), self._converted(tensors), kind, problems=problems)
        for group, saved in zip(self.param_groups, settings, strict=True):
            group.update({name: saved[name] for name in self._settings})
