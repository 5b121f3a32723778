"""What all optimisers share."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from pyneedle.optim import checks
from pyneedle.optim.clipping import clip_grad_norm
from pyneedle.optim.groups import ParamGroup
from pyneedle.optim.labels import note_class, note_hand_written
from pyneedle.runtime import rollback
from pyneedle.runtime.habits import habits
from pyneedle.tensor import Tensor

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
