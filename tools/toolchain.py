"""Print the path of a SYCL compiler, installing a pinned one if the machine has none.

CMake runs this before it enables C++. Only the path goes to standard output.
"""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

# GCC 12 supplies the C++ library: a newer one would need a libstdc++ that users lack.
PACKAGES = ("dpcpp_impl_linux-64=2025.3.2", "gxx_impl_linux-64=12", "sysroot_linux-64=2.28")
COMPLETE_MARKER = ".complete"

NOTICE = """\
pyneedle: no SYCL compiler was found, so the build is downloading one.
  What:    Intel oneAPI DPC++ 2025.3 and GCC 12, from conda-forge (about 700 MB; 3 GB on disk)
  Where:   {prefix}
  Licence: DPC++ is under the Intel End User License Agreement for Developer Tools;
           GCC is under the GPL 3.0 with the runtime library exception.
  To use your own compiler, set CXX. To forbid this download, set PYNEEDLE_NO_DOWNLOAD=1.
"""


class ToolchainError(Exception):
    """No compiler could be had; the text says what to do."""


def compiles_sycl(compiler: str) -> bool:
    probe = subprocess.run(
        [compiler, "-fsycl", "-x", "c++", "-E", "-dM", os.devnull],
        capture_output=True,
        text=True,
        check=False,
    )
    return probe.returncode == 0 and "SYCL_LANGUAGE_VERSION" in probe.stdout


def users_compiler() -> str | None:
    oneapi = Path(os.environ.get("ONEAPI_ROOT", "/opt/intel/oneapi"))
    for name in (os.environ.get("CXX"), "icpx", str(oneapi / "compiler/latest/bin/icpx")):
        path = shutil.which(name) if name else None
        if path and compiles_sycl(path):
            return path
    return None


def cached_prefix() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = Path(os.environ.get("PYNEEDLE_CACHE_DIR") or user_cache / "pyneedle")
    pins = hashlib.sha256(" ".join(PACKAGES).encode()).hexdigest()[:8]
    return cache.absolute() / f"dpcpp-{pins}"


def announce(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
    if not sys.stderr.isatty():
        # pip hides a build's output, and the licence must still be seen.
        with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
            print(text, file=terminal)


def download(prefix: Path) -> None:
    import rattler

    async def solve_and_install(downloads: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            PACKAGES,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)

    downloads = prefix / ".downloads"
    downloads.mkdir(parents=True)
    asyncio.run(solve_and_install(downloads))
    shutil.rmtree(downloads)


def install(prefix: Path) -> None:
    """Fill `prefix`. Conda prefixes cannot be moved, so a marker, written last, commits it."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(prefix.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (prefix / COMPLETE_MARKER).exists():
            return
        announce(NOTICE.format(prefix=prefix))
        shutil.rmtree(prefix, ignore_errors=True)
        try:
            download(prefix)
        except Exception as error:
            raise ToolchainError(f"the download failed ({error}). Build again to retry.") from error
        if not compiles_sycl(str(prefix / "bin/icpx")):
            raise ToolchainError(f"the compiler in {prefix} does not run on this machine.")
        os.sync()
        (prefix / COMPLETE_MARKER).touch()


def find_compiler() -> str:
    if compiler := users_compiler():
        return compiler
    prefix = cached_prefix()
    if not (prefix / COMPLETE_MARKER).exists():
        if os.environ.get("PYNEEDLE_NO_DOWNLOAD", "") not in ("", "0"):
            raise ToolchainError(
                "no SYCL compiler was found, and PYNEEDLE_NO_DOWNLOAD forbids downloading one. "
                "Put DPC++ 2025.3's icpx on PATH, or set CXX to it."
            )
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            raise ToolchainError("DPC++ can be downloaded only for Linux on x86-64. Set CXX.")
        install(prefix)
    return str(prefix / "bin/icpx")


if __name__ == "__main__":
    try:
        print(find_compiler())
    except ToolchainError as error:
        sys.exit(f"pyneedle: {error}")
