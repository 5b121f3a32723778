"""pytest markers for device memory.

pytest loads this at every start, so it is a package apart, and imports pyneedle only for a test
that has one of its markers.
"""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator

import pytest

from pytest_pyneedle import raises

_MARKERS = (
    "device_peak_limit(limit, device=None): fail if the test raises live device bytes by more "
    'than `limit`, which is a number of bytes or a text such as "64 MiB"',
    "no_device_leaks(device=None): fail if device memory that the test allocates outlives it",
)


@contextlib.contextmanager
def _peak_limit(limit: int | str, device: str | None = None) -> Iterator[None]:
    from pyneedle import memory
    from pyneedle.memory.sizes import as_bytes

    allowed, before = as_bytes(limit, "device_peak_limit"), memory.stats(device).live_bytes
    with memory.trace(device) as recorded:
        yield
    if (used := recorded.peak_live_bytes - before) > allowed:
        pytest.fail(
            f"The test's peak of {memory.format_bytes(used)} is over its limit of "
            f"{memory.format_bytes(allowed)}.\n{recorded.summary()}",
            pytrace=False,
        )


@contextlib.contextmanager
def _no_leaks(device: str | None = None) -> Iterator[None]:
    __tracebackhide__ = True
    from pyneedle import memory

    with memory.assert_no_leaks(device):
        yield
        raises.release_frames()


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Only the test's body is measured, not its fixtures."""
    with contextlib.ExitStack() as checks:
        if marker := item.get_closest_marker("no_device_leaks"):
            checks.enter_context(_no_leaks(*marker.args, **marker.kwargs))
        if marker := item.get_closest_marker("device_peak_limit"):
            checks.enter_context(_peak_limit(*marker.args, **marker.kwargs))
        return (yield)
