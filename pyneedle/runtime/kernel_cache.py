"""Keeps compiled kernels between processes.

SYCL has a disk cache, but it hands a damaged entry to the driver, which then ends the process. So
SYCL gets a folder of this process's own, filled from an archive whose every entry has a checksum.
New entries join the archive at exit, by an atomic rename.
"""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import os
import shutil
import tempfile
import time
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

from pyneedle import _core
from pyneedle.runtime import processor
from pyneedle.runtime.folders import cache_root

_SWITCH, _FOLDER = "SYCL_CACHE_PERSISTENT", "SYCL_CACHE_DIR"
# Tells a child process that the two above are its parent's, and not the user's.
_OURS = "PYNEEDLE_KERNEL_FOLDER"
_ARCHIVES_KEPT = 8
_GRACE_SECONDS = 60

status = "off: no device is in use"


def _archive_name(devices: Collection[_core.Device]) -> str:
    """SYCL tells CPUs apart only by name, and a home folder may serve several machines."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("CL_CONFIG_"))
    build = os.stat(_core.__file__)
    drivers = [each.driver for each in devices]
    key = processor.flags(), settings, build.st_size, build.st_mtime_ns, drivers
    return f"{zlib.crc32(repr(key).encode()):08x}.zip"


def _read(archive: Path) -> dict[str, bytes]:
    """Nothing, unless all of it is sound."""
    try:
        with zipfile.ZipFile(archive) as entries:
            files = {name: entries.read(name) for name in entries.namelist()}
    except Exception:  # zipfile has no one error for damage
        return {}
    return {} if any(name.startswith("/") or ".." in name for name in files) else files


def _is_abandoned(folder: Path) -> bool:
    # A process locks its folder just after making it.
    if time.time() - folder.stat().st_mtime < _GRACE_SECONDS:
        return False
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True


def _tidy(root: Path) -> None:
    for folder in root.glob("process-*"):
        if _is_abandoned(folder):
            shutil.rmtree(folder, ignore_errors=True)
    for archive in sorted(root.glob("*.zip"), key=os.path.getmtime)[:-_ARCHIVES_KEPT]:
        archive.unlink()


def _finish(archive: Path, folder: Path, unpacked: Collection[str], owner: int) -> None:
    if os.getpid() != owner:
        return
    with contextlib.suppress(OSError):
        _core.drain_devices()
        paths = {str(path.relative_to(folder)): path for path in folder.rglob("*.bin")}
        new = [name for name in paths if name not in unpacked and paths[name].stat().st_size]
        if new:
            files = _read(archive)  # another process may have added to it
            for name in (*new, *(name.removesuffix("bin") + "src" for name in new)):
                files[name] = (folder / name).read_bytes()
            with zipfile.ZipFile(folder / "draft", "w") as draft:
                for name, contents in files.items():
                    draft.writestr(name, contents)
            (folder / "draft").replace(archive)
        _tidy(archive.parent)
    shutil.rmtree(folder, ignore_errors=True)


def _start(devices: Collection[_core.Device]) -> Path:
    archive = cache_root() / "kernels" / _archive_name(devices)
    archive.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="process-", dir=archive.parent))
    files = _read(archive)
    atexit.register(_finish, archive, folder, set(files), os.getpid())
    with contextlib.suppress(OSError):  # some network file systems have no locks
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)  # held until the process ends
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)
    os.environ.update({_SWITCH: "1", _FOLDER: str(folder), _OURS: str(folder)})
    return archive


def enable() -> None:
    """Call it once, before the first launch, when SYCL reads its settings."""
    global status
    inherited = os.environ.pop(_OURS, None)
    if inherited is not None and os.environ.get(_FOLDER) == inherited:
        del os.environ[_FOLDER]
        if os.environ.get(_SWITCH) == "1":
            del os.environ[_SWITCH]
    # For a CUDA device SYCL's cache only keeps a copy of the build's own code, which does no harm.
    devices = [each for each in _core.devices() if each.backend != "cuda"]
    if given := [f"{name}={os.environ[name]}" for name in (_SWITCH, _FOLDER) if name in os.environ]:
        status = f"left to SYCL, by {' '.join(given)}"
    # SYCL's switch is for all devices at once. With it, PoCL compiles far more than it needs, and
    # Level Zero has been seen to crash. PoCL and GPU drivers have caches of their own.
    elif not all(each.kind == "cpu" and each.platform.startswith("Intel") for each in devices):
        status = "left to the drivers, as there is a device other than Intel's CPU runtime"
    elif devices:
        try:
            status = str(_start(devices))
        except (OSError, RuntimeError) as error:  # RuntimeError: there is no home folder
            status = f"off: {error}"
