"""Replacing a file so that a crash leaves either the old one or the new one."""

from __future__ import annotations

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path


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


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write. If the block ends well, it reaches the disk and takes `path`'s place."""
    target = check_writable(path)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.touch()
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        yield draft
        _flush(draft)
        draft.chmod(mode)
        draft.replace(target)
    _flush(target.parent)
