"""Keeps a broken NVIDIA set-up from ending the process.

A damaged driver can crash or hang whatever lists the devices, and so can an adapter for another
release of SYCL. So each set-up is tried once in a child, and remembered if it is sound.
"""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from pyneedle.runtime import cuda_adapter
from pyneedle.runtime.folders import cache_root, on_library_path, read_text

_SELECTOR, _VENDORS = "ONEAPI_DEVICE_SELECTOR", "OCL_ICD_VENDORS"
_SETTINGS = (_SELECTOR, _VENDORS, "LD_LIBRARY_PATH", "UR_ADAPTERS_FORCE_LOAD")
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


def _set_up_name(adapter: Path) -> str:
    """It changes with the adapter, the driver, and the settings that choose them."""
    files = [adapter, Path("/etc/ld.so.cache"), *on_library_path(cuda_adapter.DRIVER)]
    versions = [(str(file), file.stat().st_mtime_ns) for file in files if file.exists()]
    kernel_module = read_text(Path("/proc/driver/nvidia/version"))
    key = versions, kernel_module, sys.prefix, [os.environ.get(name) for name in _SETTINGS]
    return f"{zlib.crc32(repr(key).encode()):08x}"


def _try_listing() -> str | None:
    """How a child that lists the devices ends: "" if it survives, None if it never got so far."""
    command, nowhere = [sys.executable, "-c", _TRIAL, *sys.path], subprocess.DEVNULL
    try:
        trial = subprocess.Popen(command, stdin=nowhere, stdout=subprocess.PIPE, stderr=nowhere)
    except OSError:
        return None
    try:
        output, _ = trial.communicate(timeout=_TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        return f"hangs for more than {_TRIAL_SECONDS} s"
    finally:
        trial.kill()  # with no wait: a process that is stuck in the driver outlives any signal
    if b"listing" not in output:
        return None
    if b"survived" in output:
        return ""
    status = trial.returncode
    return f"dies of signal {-status}" if status < 0 else f"exits with status {status}"


@functools.cache
def crash() -> str:
    """What becomes of a process that starts NVIDIA's driver, or "" if it survives."""
    adapter = cuda_adapter.users_own() or cuda_adapter.OURS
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


def must_not_load(opencl_driver: str) -> bool:
    """NVIDIA's OpenCL driver opens the same libraries as CUDA."""
    return "nvidia" in opencl_driver and bool(crash())


@contextlib.contextmanager
def _setting(name: str, value: str) -> Iterator[None]:
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        del os.environ[name]
        if before is not None:
            os.environ[name] = before


@contextlib.contextmanager
def hidden_if_it_crashes() -> Iterator[None]:
    """For the first listing of the devices, when SYCL and OpenCL read their settings."""
    with contextlib.ExitStack() as changes:
        if crash():
            others = changes.enter_context(tempfile.TemporaryDirectory())
            for file in Path(os.environ.get(_VENDORS) or "/etc/OpenCL/vendors").glob("*.icd"):
                if not must_not_load(library := read_text(file)):
                    Path(others, file.name).write_text(library)
            changes.enter_context(_setting(_VENDORS, others))
            selector = os.environ.get(_SELECTOR) or "*:*"
            changes.enter_context(_setting(_SELECTOR, f"{selector};!cuda:*"))
        yield
