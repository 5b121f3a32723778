"""Loss scaling, which keeps small gradients from becoming zeros in float16."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from pyneedle import _core
from pyneedle._core import Device, Opcode
from pyneedle.autograd.engine import unshare
from pyneedle.autograd.value import require_tensors, wrap
from pyneedle.errors import CaptureError
from pyneedle.optim.optimizer import Optimizer
from pyneedle.runtime import trees
from pyneedle.runtime.dtypes import FLOAT32, float32_if_narrow, rounded
from pyneedle.runtime.unrecorded import unrecorded
from pyneedle.tensor import Tensor


@dataclasses.dataclass(frozen=True)
class _State:
    """Its fields are the keys of PyTorch's state dict."""

    scale: float
    growth_factor: float
    backoff_factor: float
    growth_interval: int
    _growth_tracker: int = 0
    """The steps since the scale last changed, or a gradient overflowed."""

    def __post_init__(self) -> None:
        if not (0 < self.scale < math.inf and 0 < self.backoff_factor < 1 < self.growth_factor):
            raise ValueError(
                "a GradScaler needs a positive scale, a backoff_factor between 0 and 1, and a "
                f"growth_factor above 1, not {self.scale}, {self.backoff_factor} and "
                f"{self.growth_factor}"
            )

    def after_step(self, is_finite: bool) -> _State:
        if is_finite and self._growth_tracker + 1 < self.growth_interval:
            return dataclasses.replace(self, _growth_tracker=self._growth_tracker + 1)
        factor = self.growth_factor if is_finite else self.backoff_factor
        scale = rounded(self.scale * factor, FLOAT32)
        scale = scale if 0 < scale < math.inf else self.scale
        return dataclasses.replace(self, scale=scale, _growth_tracker=0)


def _unscale(optimizer: Optimizer, scale: float) -> bool:
    """Divides its gradients in place. Returns whether all are finite, and so waits for them."""
    pairs = [(each, each.grad) for each in optimizer.params if each.grad is not None]
    if any(grad.dtype == "float16" for _, grad in pairs):
        raise ValueError(
            "gradients of float16 cannot be unscaled, since small ones would become zeros: keep "
            "the parameters in float32, and use autocast"
        )
    totals: dict[Device, Tensor] = {}
    # Those of create_graph, or of the user's own making, may share memory.
    for parameter, grad in unshare(pairs, seeds=()):
        if grad is not parameter.grad:
            parameter.grad = grad
        _core.elementwise(Opcode.divide, (grad._array, scale), grad._array)
        # One term that is infinite or NaN makes the sum so.
        total = grad.detach().sum(dtype=float32_if_narrow(grad.dtype))
        totals[grad.device] = totals[grad.device] + total if grad.device in totals else total
    return all(math.isfinite(total.item()) for total in totals.values())


class GradScaler:
    """PyTorch's: `scaler.scale(loss).backward(); scaler.step(optimizer); scaler.update()`.

    A captured step may call `scale`. The other two read the device, so they go outside it.
    `device` changes nothing: the scale is kept wherever the losses are.
    """

    def __init__(
        self,
        device: object = None,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if isinstance(device, int | float):
            raise TypeError(f"GradScaler takes a device first: pass init_scale={device} by name")
        self._state = _State(float(init_scale), growth_factor, backoff_factor, growth_interval)
        self._enabled = bool(enabled)
        self._on_device: dict[Device, Tensor] = {}
        # By the ids of the optimisers that have been seen since the last update.
        self._is_finite: dict[int, bool] = {}
        self._stepped: set[int] = set()

    def _scaled(self, loss: Any, _path: trees.Path) -> Tensor:
        require_tensors("GradScaler.scale", loss)
        if (device := loss.device) not in self._on_device:
            scale = unrecorded(lambda: _core.full(device, (), FLOAT32, self._state.scale))
            self._on_device[device] = wrap(scale)
        scaled: Tensor = loss * self._on_device[device]
        return scaled

    def scale(self, outputs: Any) -> Any:
        """A loss, or a list or tuple of them, times the scale."""
        return trees.fold(outputs, self._scaled) if self._enabled else outputs

    def _set(self, state: _State) -> None:
        if state.scale != self._state.scale:  # in place, so that a static step follows it
            for scale in self._on_device.values():
                scale._array.assign(state.scale)
        self._state = state

    def _acts(self, method: str) -> bool:
        if self._enabled and _core.capture.is_recording():
            raise CaptureError(
                f"GradScaler.{method} depends on whether the gradients are finite, which a "
                "captured step cannot read: capture up to backward(), and call it after that"
            )
        return self._enabled

    def unscale_(self, optimizer: Optimizer) -> None:
        """Bring the gradients back to their true size before `step` would, as for clipping."""
        if not self._acts("unscale_"):
            return
        if id(optimizer) in self._is_finite:
            raise RuntimeError("this optimiser's gradients have been unscaled since update()")
        self._is_finite[id(optimizer)] = _unscale(optimizer, self._state.scale)

    def step(self, optimizer: Optimizer) -> None:
        """`optimizer.step()` on the unscaled gradients, unless one of them has overflowed."""
        if not self._acts("step"):
            optimizer.step()
            return
        if id(optimizer) in self._stepped:
            raise RuntimeError("step() has been called for this optimiser since update()")
        if id(optimizer) not in self._is_finite:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        if self._is_finite[id(optimizer)]:
            optimizer.step()
            return
        for parameter in optimizer.params:  # as after a step, the next backward starts afresh
            parameter._set_grad(parameter.grad, is_pending=False)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Lower the scale after an overflow, and raise it after `growth_interval` good steps."""
        if not self._acts("update"):
            return
        if new_scale is not None:
            self._set(dataclasses.replace(self._state, scale=float(new_scale)))
        elif self._is_finite:
            self._set(self._state.after_step(all(self._is_finite.values())))
        else:
            raise RuntimeError("update() needs a step() or an unscale_() before it")
        self._is_finite, self._stepped = {}, set()

    def get_scale(self) -> float:
        return self._state.scale if self._enabled else 1.0

    def is_enabled(self) -> bool:
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self._state) if self._enabled else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not self._enabled:
            return
        if set(state) != set(keys := self.state_dict()):
            raise ValueError(f"a GradScaler's state has the keys {list(keys)}, not {list(state)}")
        self._set(_State(**state))
