"""Device memory: its counters, its cache and its limit, and traces of where it goes."""

from pyneedle._core import MemoryStats, format_bytes
from pyneedle.autograd.value import live_tensors
from pyneedle.memory.pool import empty_cache, limit, reset_peak, stats
from pyneedle.memory.report.queries import Trace, load_trace
from pyneedle.memory.trace.exchanges import Exchange
from pyneedle.memory.trace.findings import Finding
from pyneedle.memory.trace.history import Allocation
from pyneedle.memory.trace.plans import PlannedStep
from pyneedle.memory.tracer import assert_no_leaks, trace

__all__ = [
    "Allocation",
    "Exchange",
    "Finding",
    "MemoryStats",
    "PlannedStep",
    "Trace",
    "assert_no_leaks",
    "empty_cache",
    "format_bytes",
    "limit",
    "live_tensors",
    "load_trace",
    "reset_peak",
    "stats",
    "trace",
]
