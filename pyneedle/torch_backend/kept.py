"""What a forward pass keeps of PyTorch's tensors: for backward, and to be able to run again."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

import torch

from pyneedle.torch_backend.tensors import Layout

_SMALL_BYTES = 1 << 20


def _copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides, since a plan is made for those."""
    tensor = tensor.detach()
    if tensor.is_contiguous():
        return tensor.clone()
    span = tensor.as_strided([Layout.of(tensor).span], [1])
    return span.clone().as_strided(tensor.shape, tensor.stride())


def _is_worth_a_copy(tensor: torch.Tensor) -> bool:
    """A batch's buffer may be refilled before backward. If NumPy does that, no version shows it."""
    if tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
        return False
    return tensor.nbytes <= _SMALL_BYTES or not tensor.untyped_storage().resizable()


class Kept:
    """It has no history, so it makes no reference cycle."""

    __slots__ = ("tensor", "version")

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor.detach()
        self.version = None if tensor.is_inference() else tensor._version

    @property
    def is_changed(self) -> bool:
        return self.version is not None and self.tensor._version != self.version


class KeptArguments:
    def __init__(self, arguments: Sequence[torch.Tensor], written: Iterable[int]) -> None:
        """Before the forward pass, which writes to some of them."""
        self._before_writes = {at: _copy_of(arguments[at]) for at in written}
        self._kept: list[Kept] = []

    def keep(self, arguments: Sequence[torch.Tensor], saved: Container[int]) -> None:
        """After it. Eager mode would need those at `saved` too, so they need no protection."""
        self._kept = [
            Kept(_copy_of(each) if self._needs_copy(at, each, saved) else each)
            for at, each in enumerate(arguments)
        ]

    def _needs_copy(self, at: int, tensor: torch.Tensor, saved: Container[int]) -> bool:
        return at not in saved and at not in self._before_writes and _is_worth_a_copy(tensor)

    def __len__(self) -> int:
        return len(self._kept)

    def is_changed(self, at: int) -> bool:
        return self._kept[at].is_changed

    def __getitem__(self, at: int) -> torch.Tensor:
        return self._kept[at].tensor

    def as_at_first(self) -> list[torch.Tensor]:
        """For another forward pass. That writes to copies, which backward then reads."""
        for at, before in self._before_writes.items():
            self._kept[at] = Kept(_copy_of(before))
        for each in self._kept:
            if each.is_changed:
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an "
                    "inplace operation: a compiled graph's argument of shape "
                    f"{tuple(each.tensor.shape)}, which backward reads, or needs to repeat the "
                    "forward pass. Call backward() before that write, or write to a clone()."
                )
        return [each.tensor for each in self._kept]
