"""Installs pinned conda-forge packages into the user's cache, once."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

COMPLETE_MARKER = ".complete"


class InstallError(Exception):
    """A tool could not be had; the text says what to do."""


def announce(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
    if not sys.stderr.isatty():
        # pip hides a build's output, and the licence must still be seen.
        with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
            print(text, file=terminal)


def download(packages: Sequence[str], prefix: Path) -> None:
    import rattler

    async def solve_and_install(downloads: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)

    downloads = prefix / ".downloads"
    downloads.mkdir(parents=True)
    asyncio.run(solve_and_install(downloads))
    shutil.rmtree(downloads)


def ensure(name: str, packages: Sequence[str], notice: str, alternative: str) -> Path:
    """The prefix that holds `packages`. `notice` is shown, with {prefix}, before a download."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = Path(os.environ.get("PYNEEDLE_CACHE_DIR") or user_cache / "pyneedle").absolute()
    prefix = cache / f"{name}-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:8]}"
    # A conda prefix cannot be moved into place, so a marker, written last, commits it.
    marker = prefix / COMPLETE_MARKER
    if marker.exists():
        return prefix
    if os.environ.get("PYNEEDLE_NO_DOWNLOAD", "") not in ("", "0"):
        raise InstallError(f"PYNEEDLE_NO_DOWNLOAD forbids downloading {name}. {alternative}")

    cache.mkdir(parents=True, exist_ok=True)
    with open(prefix.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            announce(notice.format(prefix=prefix))
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                download(packages, prefix)
            except Exception as error:
                raise InstallError(
                    f"downloading {name} failed ({error}). It is safe to retry. {alternative}"
                ) from error
            os.sync()
            marker.touch()
    return prefix
