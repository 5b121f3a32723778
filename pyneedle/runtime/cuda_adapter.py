"""Which CUDA adapter SYCL gets: the user's, or else ours."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from pathlib import Path

from pyneedle.runtime.folders import find_runtime_library, on_library_path

DRIVER = "libcuda.so.1"
NAME = "libur_adapter_cuda.so.0"
OURS = Path(__file__).resolve().parent.parent / NAME
"""Only a build with NVIDIA code has it."""


def users_own() -> Path | None:
    """An adapter that SYCL's loader would find by itself. It takes precedence."""
    searched = filter(None, os.environ.get("UR_ADAPTERS_SEARCH_PATH", "").split(","))
    places = [*(Path(folder, NAME) for folder in searched), *on_library_path(NAME)]
    if loader := find_runtime_library("libur_loader.so.0"):
        places.append(loader.with_name(NAME))
    found = next(filter(os.path.isfile, places), None)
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
