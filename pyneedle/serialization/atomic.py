"""Replacing a file so that a crash leaves either the old one or the new one."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import socket
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX, _LOCK = ".saving-", ".saver"


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The file that `path` stands for, past any link. Raises unless it can be replaced."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot save {path}: it is a folder or a special file")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot save {path}: the folder {target.parent} is read-only")
    return target


def _is_abandoned(folder: Path, target: Path) -> bool:
    """A saver holds a lock for as long as it lives, and names its machine once it has it."""
    try:
        with open(folder / _LOCK, "r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Some file systems keep each machine's locks apart.
            return lock.read() == socket.gethostname().encode() or (folder / target.name).is_file()
    except FileNotFoundError:
        return (folder / target.name).is_file()
    except OSError:
        return False


def _remove_abandoned_drafts(target: Path) -> None:
    for folder in target.parent.glob(f"{_PREFIX}*"):
        if _is_abandoned(folder, target):
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write. If the block ends well, it reaches the disk and takes `path`'s place."""
    target = check_writable(path)
    _remove_abandoned_drafts(target)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=target.parent) as folder,
        open(Path(folder, _LOCK), "wb", buffering=0) as lock,
    ):
        # Where there are no locks, no draft counts as abandoned either.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        lock.write(socket.gethostname().encode())
        draft = Path(folder, target.name)
        draft.touch()
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        yield draft
        _flush(draft)
        draft.chmod(mode)
        draft.replace(target)
    _flush(target.parent)
