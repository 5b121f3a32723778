"""Learning-rate schedules, with PyTorch's names. Each is a function of the step count alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from pyneedle.optim.optimizer import check_range


class _HasRate(Protocol):
    lr: float


def _check_steps(name: str, steps: int, least: int = 1) -> int:
    if not (hasattr(steps, "__float__") and steps >= least):
        raise ValueError(f"{name} must be at least {least}, but is {steps!r}")
    return steps


class LRScheduler:
    """Sets the optimiser's rate to `rate(0)` at once, and to `rate(n)` at the nth `step()`.

    A subclass defines `rate`, and calls this constructor last.
    """

    def __init__(self, optimizer: _HasRate) -> None:
        self.optimizer, self.base_lr = optimizer, optimizer.lr
        self._go_to(0)

    def rate(self, step: int) -> float:
        raise NotImplementedError

    def _go_to(self, step: int) -> None:
        self.optimizer.lr = self.rate(step)
        self.steps = step

    def step(self) -> None:
        self._go_to(self.steps + 1)

    def get_last_lr(self) -> list[float]:
        return [self.optimizer.lr]

    def state_dict(self) -> dict[str, Any]:
        """The position and the base rate. The curve's shape stays with the constructor."""
        return {"steps": self.steps, "base_lr": self.base_lr}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if set(state) != {"steps", "base_lr"}:
            raise ValueError(f"a schedule's state has steps and base_lr, not {list(state)}")
        steps = _check_steps("steps", state["steps"], least=0)
        self.base_lr = check_range("base_lr", state["base_lr"])
        self._go_to(steps)


class LambdaLR(LRScheduler):
    """The base rate times `lr_lambda(step)`."""

    def __init__(self, optimizer: _HasRate, lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        return self.base_lr * self.lr_lambda(step)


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
    """Falls along half a cosine to `eta_min` at step `T_max`, and stays there.

    The first `warmup_steps` of the `T_max` rise evenly to the base rate.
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
        angle = math.pi * (min(step, self.T_max) - warmup) / (self.T_max - warmup)
        return self.eta_min + (self.base_lr - self.eta_min) * (1 + math.cos(angle)) / 2
