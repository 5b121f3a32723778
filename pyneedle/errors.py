"""The exceptions that pyneedle adds to Python's own."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Holder(NamedTuple):
    """Live blocks of one shape, made by one op. Only a trace knows their line and module."""

    bytes: int
    blocks: int
    shape: tuple[int, ...]
    dtype: str
    op: str
    module: str
    role: str
    file: str
    line: int


class OutOfMemoryError(MemoryError):
    """An allocation failed, even after the cache was flushed and garbage was collected."""

    cause: Literal[
        "block_limit", "memory_limit", "fragmentation", "driver_refusal", "memory_budget"
    ]
    requested_bytes: int
    """For a captured step's memory budget, the smallest that can be met."""
    max_block_bytes: int
    live_bytes: int
    cached_bytes: int
    limit_bytes: int
    largest_free_block: int
    # What was asked for, and by which line of the user's. Scratch has no dtype.
    shape: tuple[int, ...] = ()
    dtype: str = ""
    file: str = ""
    line: int = 0
    holders: tuple[Holder, ...] = ()
    """The five largest. For a memory budget, they are the step's."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        self.live_by_role: dict[str, int] = {}
        """The live bytes, largest first."""
        self.step_by_role: dict[str, int] = {}
        """For a captured step that could not run, the bytes that it would hold at its peak."""


class DeviceError(RuntimeError):
    """A device or its driver failed, or cannot be used from this process."""


class DistributedError(RuntimeError):
    """The ranks of a job disagree, or one of them has left."""


class CaptureError(RuntimeError):
    """A captured or compiled step does what it cannot, or a tensor that one never computed is
    used."""

    # The user's line that did it.
    file: str = ""
    line: int = 0


class FallbackWarning(UserWarning):
    """The back end for `torch.compile` leaves some of a graph to PyTorch."""
