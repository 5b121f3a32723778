"""Where Intel's runtime lies, our cache folder, and a place there for Intel's CPU driver."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import site
import sys
import tempfile
import zlib
from pathlib import Path


def find_runtime_library(name: str) -> Path | None:
    """Intel's wheels put their libraries in the lib/ of the prefix that they were installed to."""
    prefixes = [Path(sys.prefix), Path(site.getuserbase())]
    for entry in map(Path, sys.path):
        prefixes.append(entry.parents[2] if entry.match("lib*/python*/*-packages") else entry)
    return next((path for prefix in prefixes if (path := prefix / "lib" / name).is_file()), None)


def on_library_path(name: str) -> list[Path]:
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return [path for folder in folders if os.path.isfile(path := Path(folder, name))]


def read_text(path: Path) -> str:
    """Empty if it cannot be read."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def load_error(library: str) -> str | None:
    try:
        ctypes.CDLL(library)
    except (OSError, ValueError) as error:
        return str(error)
    return None


def cache_root() -> Path:
    """It raises RuntimeError if there is no home folder."""
    if chosen := os.environ.get("PYNEEDLE_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pyneedle").absolute()


def has_space(path: Path) -> bool:
    return any(map(str.isspace, str(path.resolve())))


def _mirror(driver: Path, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        for neighbour in set(driver.parent.iterdir()) - {driver}:
            (draft / neighbour.name).symlink_to(neighbour)
        try:
            os.link(driver, draft / driver.name)
        except OSError:  # another file system
            shutil.copy(driver, draft)
        with contextlib.suppress(OSError):  # another process was first
            draft.rename(folder)


def without_spaces(driver: Path) -> Path:
    """The driver finds its own files by its real path, which it cuts off at the first space.

    So such a driver runs from a twin in the cache, beside links to its neighbours.
    """
    if not has_space(driver):
        return driver
    with contextlib.suppress(OSError, RuntimeError):  # `pyneedle devices` then says what to do
        key = repr((str(driver), driver.stat().st_size, driver.stat().st_mtime_ns)).encode()
        twin = cache_root() / "drivers" / f"{zlib.crc32(key):08x}" / driver.name
        if not has_space(twin) and not twin.exists():
            _mirror(driver, twin.parent)
        if twin.exists():
            return twin
    return driver
