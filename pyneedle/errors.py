"""The exceptions that pyneedle adds to Python's own."""

from __future__ import annotations

from typing import Literal


class OutOfMemoryError(MemoryError):
    """An allocation failed, even after the cache was flushed and garbage was collected."""

    cause: Literal["block_limit", "memory_limit", "fragmentation", "driver_refusal"]
    requested_bytes: int
    max_block_bytes: int
    live_bytes: int
    cached_bytes: int
    limit_bytes: int
    largest_free_block: int


class DeviceError(RuntimeError):
    """A device or its driver failed, or cannot be used from this process."""
