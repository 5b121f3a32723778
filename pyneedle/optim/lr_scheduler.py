"""Learning-rate schedules, with PyTorch's names and results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from pyneedle.optim.optimizer import check_range
from pyneedle.runtime import rollback
from pyneedle.serialization import attributes


class _HasRate(Protocol):
    lr: float


def _check_steps(name: str, steps: int, least: int = 1) -> int:
    if not (hasattr(steps, "__float__") and steps >= least):
        raise ValueError(f"{name} must be at least {least}, but is {steps!r}")
    return steps


class LRScheduler:
    """Sets the optimiser's rate to `rate(0)` at once, and to `rate(n)` at the nth `step()`.

    Where something else has changed the rate too, such as another schedule, a step multiplies it by
    `rate(n) / rate(n - 1)`. A subclass defines `rate`, and calls this constructor last.
    """

    def __init__(self, optimizer: _HasRate) -> None:
        self.optimizer, self.steps = optimizer, 0
        # As in PyTorch, the rate that the optimiser had before its first schedule.
        self._first_lr: float = getattr(optimizer, "__dict__", {}).setdefault(
            "initial_lr", optimizer.lr
        )
        self.base_lr = self._base()
        optimizer.lr = self._last_lr = self._last_rate = self.rate(0)
        attributes.note_start(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_last_rate" not in state:  # a pickle of version 0.1
            self._first_lr = self.base_lr
            self._last_lr = self._last_rate = self.rate(self.steps)

    def rate(self, step: int) -> float:
        raise NotImplementedError

    def _base(self) -> float:
        return self.optimizer.lr

    def _moved(self, lr: float, step: int, rate: float) -> float:
        """What becomes of an `lr` that is off this schedule's curve, which moves on to `rate`."""
        return lr * rate / self._last_rate if self._last_rate else rate or lr

    def step(self) -> None:
        rollback.before_setting(self)
        lr, step = self.optimizer.lr, self.steps + 1
        if not self.base_lr and lr != self._last_rate:  # a curve from zero has no ratios
            self.base_lr = lr
            self._last_rate = self.rate(self.steps)
        rate = self.rate(step)
        self.optimizer.lr = rate if lr == self._last_rate else self._moved(lr, step, rate)
        self.steps, self._last_rate, self._last_lr = step, rate, self.optimizer.lr

    def get_last_lr(self) -> list[float]:
        """The rate that this schedule set last."""
        return [self._last_lr]

    def state_dict(self) -> dict[str, Any]:
        """The position and the rates. The curve's shape stays with the constructor."""
        rates = {"base_lr": self.base_lr, "last_rate": self._last_rate, "lr": self.optimizer.lr}
        return {"steps": self.steps, **rates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # Version 0.1 saved only the first two, and always set the rate outright.
        if set(state) not in ({"steps", "base_lr"}, {"steps", "base_lr", "last_rate", "lr"}):
            raise ValueError(f"a schedule's state has steps and base_lr, not {list(state)}")
        steps = _check_steps("steps", state["steps"], least=0)
        rates = {name: check_range(name, state[name]) for name in state if name != "steps"}
        self.steps, self.base_lr = steps, rates["base_lr"]
        self._last_rate = rates["last_rate"] if "lr" in rates else self.rate(steps)
        self.optimizer.lr = self._last_lr = rates.get("lr", self._last_rate)


class LambdaLR(LRScheduler):
    """The optimiser's first rate times `lr_lambda(step)`, whatever else has set the rate."""

    def __init__(self, optimizer: _HasRate, lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        return self.base_lr * self.lr_lambda(step)

    def _base(self) -> float:
        return self._first_lr

    def _moved(self, lr: float, step: int, rate: float) -> float:
        return rate


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: _HasRate, step_size: int, gamma: float = 0.1) -> None:
        self.step_size = _check_steps("step_size", step_size)
        self.gamma = check_range("gamma", gamma)
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        return self.base_lr * self.gamma ** (step // self.step_size)


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: _HasRate, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(self, optimizer: _HasRate, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = tuple(milestones), check_range("gamma", gamma)
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        return self.base_lr * self.gamma ** sum(step >= milestone for milestone in self.milestones)


class LinearLR(LRScheduler):
    """Moves the rate's factor from `start_factor` to `end_factor` over `total_iters` steps."""

    def __init__(
        self,
        optimizer: _HasRate,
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
        self, optimizer: _HasRate, T_max: int, eta_min: float = 0.0, warmup_steps: int = 0
    ) -> None:
        self.warmup_steps = _check_steps("warmup_steps", warmup_steps, least=0)
        self.T_max = _check_steps("T_max", T_max, least=warmup_steps + 1)
        self.eta_min = check_range("eta_min", eta_min)
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        warmup = self.warmup_steps
        if step < warmup:
            return self.base_lr * (step + 1) / warmup
        top = self.base_lr if step <= self.T_max else self._first_lr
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
