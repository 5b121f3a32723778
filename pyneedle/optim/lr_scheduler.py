"""Learning-rate schedules, with PyTorch's names and results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pyneedle.optim.checks import check_range
from pyneedle.runtime import rollback
from pyneedle.serialization import attributes

_Factor = Callable[[int], float]
_Optimizer = Any
"""Anything with `param_groups` that have an "lr", or else with an attribute `lr`."""


class _AsGroup:
    """Shows an object's attributes as a group's entries."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __getitem__(self, key: str) -> Any:
        return getattr(self._owner, key)

    def __setitem__(self, key: str, value: float) -> None:
        setattr(self._owner, key, value)

    def setdefault(self, key: str, value: float) -> Any:
        return getattr(self._owner, "__dict__", {}).setdefault(key, value)


def _groups_of(optimizer: _Optimizer) -> Sequence[Any]:
    groups = getattr(optimizer, "param_groups", ())
    return groups if groups and "lr" in groups[0] else [_AsGroup(optimizer)]


def _check_steps(name: str, steps: int, least: int = 1) -> int:
    if not (hasattr(steps, "__float__") and steps >= least):
        raise ValueError(f"{name} must be at least {least}, but is {steps!r}")
    return steps


def _saved_rates(name: str, saved: Any, groups: int) -> list[float]:
    rates = saved if isinstance(saved, list) else [saved]
    if len(rates) != groups:
        raise ValueError(
            f"the optimiser has {groups} groups, but the schedule's state {len(rates)}"
        )
    return [check_range(name, rate) for rate in rates]


class LRScheduler:
    """Sets each group's rate to `rate(0)` at once, and to `rate(n)` at the nth `step()`.

    Where something else has changed the rate too, such as another schedule, a step multiplies it by
    `rate(n) / rate(n - 1)`. A subclass defines `rate`, and calls this constructor last.
    """

    _group_number = 0
    """The group that `rate` is being asked about. Between steps it is the first."""

    def __init__(self, optimizer: _Optimizer) -> None:
        self.optimizer, self.steps = optimizer, 0
        self.base_lrs: list[float] = []
        self._first_lrs: list[float] = []
        """As in PyTorch, the rate that each group had before its first schedule."""
        self._last_rates: list[float] = []
        """Where this schedule's own curves stand, whatever else has set the rates."""
        self._last_lrs: list[float] = []
        self._set_rates(self._follow_groups(), self._last_rates)
        attributes.note_start(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "base_lr" in state and "base_lrs" not in state:  # from before there were groups
            self.base_lrs = [vars(self).pop("base_lr")]
            self._first_lrs = [vars(self).pop("_first_lr", self.base_lr)]
            # Version 0.1 kept no rate but the base.
            rate = vars(self).pop("_last_rate") if "_last_rate" in state else self.rate(self.steps)
            self._last_rates, self._last_lrs = [rate], [vars(self).pop("_last_lr", rate)]

    @property
    def base_lr(self) -> float:
        """Inside `rate`, that of the group in question. Elsewhere, the first group's."""
        return self.base_lrs[self._group_number]

    @base_lr.setter
    def base_lr(self, value: float) -> None:
        self.base_lrs[self._group_number] = value

    def rate(self, step: int) -> float:
        raise NotImplementedError

    def _base(self, lr: float, first_lr: float) -> float:
        return lr

    def _moved(self, lr: float, step: int, rate: float) -> float:
        """What becomes of an `lr` that is off this schedule's curve, which moves on to `rate`."""
        last_rate = self._last_rates[self._group_number]
        return lr * rate / last_rate if last_rate else rate or lr

    def _for_group(self, number: int, method: Callable[..., float], *arguments: float) -> float:
        try:
            self._group_number = number
            return method(*arguments)
        finally:
            del self._group_number

    def _follow_groups(self) -> Sequence[Any]:
        """The optimiser's groups. One that was added joins the schedule at the rate that it has."""
        groups, known = _groups_of(self.optimizer), len(self._last_rates)
        if len(groups) < known:
            raise ValueError(f"the schedule has {known} groups, but its optimiser {len(groups)}")
        for number, group in enumerate(groups[known:], known):
            first_lr = group.setdefault("initial_lr", group["lr"])
            self._first_lrs[number:] = [first_lr]
            self.base_lrs[number:] = [self._base(group["lr"], first_lr)]
            self._last_rates.append(self._for_group(number, self.rate, self.steps))
        return groups

    def _set_rates(self, groups: Sequence[Any], lrs: Sequence[float]) -> None:
        for group, lr in zip(groups, lrs, strict=True):
            group["lr"] = lr
        self._last_lrs = [group["lr"] for group in groups]

    def step(self) -> None:
        rollback.before_setting(self)
        groups, step, rates, lrs = self._follow_groups(), self.steps + 1, [], []
        for number, group in enumerate(groups):
            lr = group["lr"]
            # A curve from zero has no ratios.
            if not self.base_lrs[number] and lr != self._last_rates[number]:
                self.base_lrs[number] = lr
                self._last_rates[number] = self._for_group(number, self.rate, self.steps)
            rate = self._for_group(number, self.rate, step)
            is_on_curve = lr == self._last_rates[number]
            rates.append(rate)
            lrs.append(
                rate if is_on_curve else self._for_group(number, self._moved, lr, step, rate)
            )
        self._set_rates(groups, lrs)
        self.steps, self._last_rates = step, rates

    def get_last_lr(self) -> list[float]:
        """For each group, the rate that this schedule set last."""
        return list(self._last_lrs)

    def state_dict(self) -> dict[str, Any]:
        """The position and the rates, as lists if there are several groups. The curve's shape
        stays with the constructor."""
        lrs = [group["lr"] for group in self._follow_groups()]
        rates = {"base_lr": self.base_lrs, "last_rate": self._last_rates, "lr": lrs}
        saved = {name: each[0] if len(each) == 1 else list(each) for name, each in rates.items()}
        return {"steps": self.steps, **saved}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # Version 0.1 saved only the first two, and always set the rate outright.
        if set(state) not in ({"steps", "base_lr"}, {"steps", "base_lr", "last_rate", "lr"}):
            raise ValueError(f"a schedule's state has steps and base_lr, not {list(state)}")
        steps, groups = _check_steps("steps", state["steps"], least=0), self._follow_groups()
        rates = {key: _saved_rates(key, state[key], len(groups)) for key in state if key != "steps"}
        self.steps, self.base_lrs = steps, rates["base_lr"]
        self._last_rates = rates["last_rate"] if "lr" in rates else [self.rate(steps)]
        self._set_rates(groups, rates.get("lr", self._last_rates))


class LambdaLR(LRScheduler):
    """Each group's first rate times `lr_lambda(step)`, whatever else has set the rate.

    `lr_lambda` may be a list, with a function for each group.
    """

    def __init__(self, optimizer: _Optimizer, lr_lambda: _Factor | Sequence[_Factor]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        if callable(self.lr_lambda):
            return self.base_lr * self.lr_lambda(step)
        if len(self.lr_lambda) != (groups := len(_groups_of(self.optimizer))):
            raise ValueError(f"{groups} groups need as many lr_lambdas, not {len(self.lr_lambda)}")
        return self.base_lr * self.lr_lambda[self._group_number](step)

    def _base(self, lr: float, first_lr: float) -> float:
        return first_lr

    def _moved(self, lr: float, step: int, rate: float) -> float:
        return rate


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: _Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size = _check_steps("step_size", step_size)
        self.gamma = check_range("gamma", gamma)
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        return self.base_lr * self.gamma ** (step // self.step_size)


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: _Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: _Optimizer, milestones: Iterable[int], gamma: float = 0.1
    ) -> None:
        self.milestones, self.gamma = tuple(milestones), check_range("gamma", gamma)
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        return self.base_lr * self.gamma ** sum(step >= milestone for milestone in self.milestones)


class LinearLR(LRScheduler):
    """Moves the rate's factor from `start_factor` to `end_factor` over `total_iters` steps."""

    def __init__(
        self,
        optimizer: _Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        self.start_factor = check_range("start_factor", start_factor)
        self.end_factor = check_range("end_factor", end_factor)
        self.total_iters = _check_steps("total_iters", total_iters)
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        done = min(step / self.total_iters, 1)
        return self.base_lr * ((1 - done) * self.start_factor + done * self.end_factor)


class CosineAnnealingLR(LRScheduler):
    """Falls along half a cosine to `eta_min` at step `T_max`, and then rises again, as PyTorch's.

    With `warmup_steps`, those first of the `T_max` rise evenly to the base rate, and it stays down.
    """

    def __init__(
        self, optimizer: _Optimizer, T_max: int, eta_min: float = 0.0, warmup_steps: int = 0
    ) -> None:
        self.warmup_steps = _check_steps("warmup_steps", warmup_steps, least=0)
        self.T_max = _check_steps("T_max", T_max, least=warmup_steps + 1)
        self.eta_min = check_range("eta_min", eta_min)
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        warmup = self.warmup_steps
        if step < warmup:
            return self.base_lr * (step + 1) / warmup
        top = self.base_lr if step <= self.T_max else self._first_lrs[self._group_number]
        return self.eta_min + (top - self.eta_min) * self._height(step)

    def _height(self, step: int) -> float:
        warmup = self.warmup_steps
        done = min(step, self.T_max) - warmup if warmup else step
        return (1 + math.cos(math.pi * done / (self.T_max - warmup))) / 2

    def _moved(self, lr: float, step: int, rate: float) -> float:
        if step <= self.warmup_steps:
            return super()._moved(lr, step, rate)
        before, after = self._height(step - 1), self._height(step)
        if before == 0:
            return lr + rate - self.eta_min
        return self.eta_min + (lr - self.eta_min) * after / before
