"""Learning-rate schedules, with PyTorch's names and results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from pyneedle.optim.optimizer import check_range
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

    _saved_lr: float | None = None
    """The rate in a state that was just loaded. It lies on the curve that the saver had."""

    def __init__(self, optimizer: _HasRate) -> None:
        self.optimizer, self.steps = optimizer, 0
        # As in PyTorch, the rate that the optimiser had before its first schedule.
        self._first_lr: float = getattr(optimizer, "__dict__", {}).setdefault(
            "initial_lr", optimizer.lr
        )
        self.base_lr = self._base()
        optimizer.lr = self.rate(0)
        attributes.note_start(self)

    def rate(self, step: int) -> float:
        raise NotImplementedError

    def _base(self) -> float:
        return self.optimizer.lr

    def _moved(self, lr: float, step: int) -> float:
        """The rate at `step`, from an `lr` that is off this schedule's own curve."""
        self.base_lr = self.base_lr or lr  # a curve from zero has no ratios
        before, after = self.rate(step - 1), self.rate(step)
        return lr * after / before if before else after or lr

    def step(self) -> None:
        lr, step = self.optimizer.lr, self.steps + 1
        is_on_curve = lr == self._saved_lr or lr == self.rate(self.steps)
        self.optimizer.lr = self.rate(step) if is_on_curve else self._moved(lr, step)
        self.steps, self._saved_lr = step, None

    def get_last_lr(self) -> list[float]:
        return [self.optimizer.lr]

    def state_dict(self) -> dict[str, Any]:
        """The position and the rates. The curve's shape stays with the constructor."""
        lr = self.optimizer.lr
        is_on_curve = bool(lr == self.rate(self.steps))
        return {"steps": self.steps, "base_lr": self.base_lr, "lr": lr, "on_curve": is_on_curve}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not {"steps", "base_lr"} <= set(state) <= {"steps", "base_lr", "lr", "on_curve"}:
            raise ValueError(f"a schedule's state has steps and base_lr, not {list(state)}")
        steps = _check_steps("steps", state["steps"], least=0)
        # In version 0.1, a schedule was always on its curve, and saved no rate.
        lr = check_range("lr", state["lr"]) if "lr" in state else None
        self.base_lr, self.steps = check_range("base_lr", state["base_lr"]), steps
        if lr is None or state.get("on_curve"):
            self.optimizer.lr, self._saved_lr = self.rate(steps), lr
        else:
            self.optimizer.lr, self._saved_lr = lr, None


class LambdaLR(LRScheduler):
    """The optimiser's first rate times `lr_lambda(step)`, whatever else has set the rate."""

    def __init__(self, optimizer: _HasRate, lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        return self.base_lr * self.lr_lambda(step)

    def _base(self) -> float:
        return self._first_lr

    def step(self) -> None:
        # One call of the function a step, as in PyTorch: it may keep state of its own.
        self.optimizer.lr = self.rate(self.steps + 1)
        self.steps += 1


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
        return self.eta_min + (self.base_lr - self.eta_min) * self._height(step)

    def _height(self, step: int) -> float:
        warmup = self.warmup_steps
        done = min(step, self.T_max) - warmup if warmup else step
        return (1 + math.cos(math.pi * done / (self.T_max - warmup))) / 2

    def _moved(self, lr: float, step: int) -> float:
        if step <= self.warmup_steps:
            return super()._moved(lr, step)
        before, after = self._height(step - 1), self._height(step)
        if before == 0:
            return lr + (self._first_lr - self.eta_min) * after
        return self.eta_min + (lr - self.eta_min) * after / before
