"""Which CUDA adapter SYCL gets, and keeping a broken NVIDIA set-up from ending the process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from pyneedle.runtime.folders import cache_root, find_runtime_library, on_library_path

DRIVER = "libcuda.so.1"
NAME = "libur_adapter_cuda.so.0"
OURS = Path(__file__).resolve().parent.parent / NAME
"""Only a build with NVIDIA code has it."""

_SELECTOR = "ONEAPI_DEVICE_SELECTOR"
_SETTINGS = (_SELECTOR, "LD_LIBRARY_PATH", "UR_ADAPTERS_SEARCH_PATH", "UR_ADAPTERS_FORCE_LOAD")
_TRIAL_SECONDS = 120
_TRIAL = """
import sys
sys.path[:] = sys.argv[1:]
from pyneedle import _core
print("listing", flush=True)
try:
    _core.devices()
finally:
    print("survived", flush=True)
"""


def users_own() -> Path | None:
    """An adapter that SYCL's loader would find by itself. It takes precedence."""
    found = next(iter(on_library_path(NAME)), None) or find_runtime_library(NAME)
    return None if found and found.resolve() == OURS else found


@functools.cache
def _ours() -> ctypes.CDLL | None:
    return ctypes.CDLL(str(OURS)) if OURS.exists() and users_own() is None else None


def preload() -> None:
    """SYCL's loader asks for the adapter by name, and gets one that is loaded already.

    This does not open NVIDIA's driver.
    """
    with contextlib.suppress(OSError):  # `pyneedle devices` says why
        _ours()


def problem() -> str | None:
    """Why our adapter offers too few cards: "" if it knows no reason, None if SYCL did not ask."""
    if (adapter := _ours()) is None:
        return None
    adapter.pyneedle_cuda_adapter_problem.restype = ctypes.c_char_p
    text: bytes | None = adapter.pyneedle_cuda_adapter_problem()
    return None if text is None else text.decode(errors="replace")


def _set_up_name(adapter: Path) -> str:
    """It changes with the adapter, the driver, and the settings that choose them."""
    files = [adapter, Path("/etc/ld.so.cache"), *on_library_path(DRIVER)]
    versions = [(str(file), file.stat().st_mtime_ns) for file in files if file.exists()]
    key = versions, sys.prefix, [os.environ.get(name) for name in _SETTINGS]
    return f"{zlib.crc32(repr(key).encode()):08x}"


def _try_listing() -> str | None:
    """How a child that lists the devices ends: "" if it survives, None if it never got so far."""
    command = [sys.executable, "-c", _TRIAL, *sys.path]
    try:
        trial = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TRIAL_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"hangs for more than {_TRIAL_SECONDS} s"
    except OSError:
        return None
    if b"listing" not in trial.stdout:
        return None
    if b"survived" in trial.stdout:
        return ""
    status = trial.returncode
    return f"dies of signal {-status}" if status < 0 else f"exits with status {status}"


@functools.cache
def crash() -> str:
    """What becomes of a process that starts NVIDIA's driver, or "" if it survives.

    A damaged driver can crash it, and so can an adapter for another release of SYCL. So each set-up
    is tried once in a child, and remembered if it is sound.
    """
    adapter = users_own() or OURS
    if not adapter.exists():
        return ""
    try:
        marker = cache_root() / "sound-drivers" / _set_up_name(adapter)
        if marker.exists():
            return ""
    except (OSError, RuntimeError):  # RuntimeError: there is no home folder
        return _try_listing() or ""
    if (ending := _try_listing()) == "":
        with contextlib.suppress(OSError):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
    return ending or ""


@contextlib.contextmanager
def hidden_if_it_crashes() -> Iterator[None]:
    """For the first listing of the devices, when SYCL reads its settings."""
    if not crash():
        yield
        return
    selector = os.environ.get(_SELECTOR)
    os.environ[_SELECTOR] = f"{selector or '*:*'};!cuda:*"
    try:
        yield
    finally:
        del os.environ[_SELECTOR]
        if selector is not None:
            os.environ[_SELECTOR] = selector
