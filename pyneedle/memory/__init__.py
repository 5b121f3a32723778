"""Device memory: its counters, its cache and its limit."""

from pyneedle._core import MemoryStats, format_bytes
from pyneedle.memory.pool import empty_cache, limit, live_tensors, reset_peak, stats

__all__ = [
    "MemoryStats",
    "empty_cache",
    "format_bytes",
    "limit",
    "live_tensors",
    "reset_peak",
    "stats",
]
