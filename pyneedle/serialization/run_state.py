"""What a run needs to go on as if unbroken, and its parts' state dicts do not hold."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pyneedle.runtime import generators
from pyneedle.serialization import attributes, host_generators
from pyneedle.serialization.restoring import restore
from pyneedle.tensor import Tensor


@contextlib.contextmanager
def _refusing_damage(what: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"this is no state of {what}: {error!r}") from None


class Randomness:
    """The global generators, and those that the parts hold. One that a state lacks goes on."""

    def __init__(self, parts: Mapping[str, object]) -> None:
        self._others = host_generators.of_process()
        for name, part in parts.items():
            self._others |= host_generators.held_by(name, part)

    def state_dict(self) -> dict[str, Any]:
        others = {name: generator.state_dict() for name, generator in self._others.items()}
        return {**generators.get_state(), "others": others}

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        generators.set_state(state)
        with _refusing_damage("the generators"):
            for name, saved in state.get("others", {}).items():
                if name in self._others:
                    self._others[name].load_state_dict(saved)


class BareTensor:
    """A tensor that belongs to no module. It is written in place."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def state_dict(self) -> dict[str, Any]:
        return {"value": self._tensor.detach()}

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        restore(self.state_dict(), state, "tensor")


class Progress:
    """The attributes that modules and schedules have changed, modes, and pending gradients.

    Modes and gradients come back only if the caller `resumes`, and does not just take weights.
    """

    def __init__(self, parts: Mapping[str, Any], resumes: bool = True) -> None:
        self._resumes = resumes
        self._owners: dict[str, Any] = {}
        self._leaves: dict[str, Tensor] = {}
        for name, part in parts.items():
            if isinstance(part, Tensor):
                self._leaves[name] = part
            elif hasattr(part, "named_modules") and hasattr(part, "named_parameters"):
                # A DataParallel's checkpoint names its model's parts, as its state dict does.
                model = getattr(part, "_saved_as", part)
                self._owners |= {f"{name}.{path}": each for path, each in model.named_modules()}
                leaves = [pair for pair in model.named_parameters() if isinstance(pair[1], Tensor)]
                self._leaves |= {f"{name}.{path}": leaf for path, leaf in leaves}
            elif hasattr(part, "__dict__"):
                self._owners[name] = part

    def state_dict(self) -> dict[str, Any]:
        owners, leaves = self._owners.items(), self._leaves.items()
        return {
            "attributes": {name: now for name, each in owners if (now := attributes.changed(each))},
            "training": {name: bool(o.training) for name, o in owners if hasattr(o, "training")},
            "gradients": {name: leaf.grad for name, leaf in leaves if leaf._has_pending_grad},
        }

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        """If this fails, it has changed nothing."""
        with _refusing_damage("a run"):
            changed = {name: {**values} for name, values in state["attributes"].items()}
            modes = {**state["training"]} if self._resumes else {}
            if self._resumes:
                self._load_gradients({**state["gradients"]})
        for name, owner in self._owners.items():
            if name in changed:
                attributes.restore(owner, changed[name])
            if name in modes:
                owner.training = bool(modes[name])

    def _load_gradients(self, saved: Mapping[str, Any]) -> None:
        leaves = {name: leaf for name, leaf in self._leaves.items() if name in saved}
        gradients = {name: leaf.detach().clone() for name, leaf in leaves.items()}
        restore(gradients, saved, "run's gradients", strict=False)
        for name, leaf in self._leaves.items():
            leaf.grad = gradients.get(name)

    def load_own_share(self, state: Mapping[str, Any]) -> None:
        """One rank's attributes, and its values for the gradients that have come back."""
        restore(self.state_dict()["gradients"], state["gradients"], "run's gradients", strict=False)
        for name in set(self._owners) & set(state["attributes"]):
            attributes.restore(self._owners[name], state["attributes"][name])

    def way_back(self) -> Callable[[], None]:
        """Undoes what writing the parts' tensors does to their gradients: it outdates them."""
        leaves = [(leaf, leaf.grad, leaf._has_pending_grad) for leaf in self._leaves.values()]

        def go_back() -> None:
            for leaf, grad, is_pending in leaves:
                leaf._set_grad(grad, is_pending)

        return go_back
