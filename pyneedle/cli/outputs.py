"""A command replaces only a file of the kind that it writes, so a slip costs no script or data."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pyneedle.serialization import atomic

_OPENING_BYTES = 1024


class Kind(NamedTuple):
    name: str
    recognises: Callable[[Path], bool]


def _opening(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_OPENING_BYTES)


def _is_trace(path: Path) -> bool:
    return _opening(path).startswith(b'{"format":"pyneedle-trace"')


def _is_report(path: Path) -> bool:
    opening = _opening(path)
    is_page = opening.startswith(b"<!doctype") and b"<title>pyneedle memory report<" in opening
    is_chrome = opening.startswith(b'{"traceEvents": [{"ph": "M", "name": "process_name"')
    is_snapshot = opening.startswith(b"\x80\x04") and b"\x08segments" in opening[:32]
    return is_page or is_chrome or is_snapshot


def _is_checkpoint(path: Path) -> bool:
    import safetensors  # `pyneedle check` runs without it

    try:
        with safetensors.safe_open(path, "numpy") as file:
            return any(key.startswith("pyneedle.") for key in file.metadata() or ())
    except safetensors.SafetensorError:
        return False


TRACE = Kind("trace", _is_trace)
REPORT = Kind("report", _is_report)
CHECKPOINT = Kind("checkpoint", _is_checkpoint)


def claim(path: str | os.PathLike[str], kind: Kind) -> Path:
    """The absolute path to write. Raises unless it is new, empty, or an earlier such output."""
    target = atomic.check_writable(path)
    if target.exists() and target.stat().st_size and not kind.recognises(target):
        raise FileExistsError(
            f"the {kind.name} would overwrite {path}, which is no {kind.name} of pyneedle's: "
            "name another file, or delete that one"
        )
    return target
