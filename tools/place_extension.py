"""Copy a build's libraries into the checkout's package, and generate the extension's stubs."""

from __future__ import annotations

import filecmp
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent / "pyneedle"
ADAPTER = "libur_adapter_cuda.so.0"
# The stubs are shipped, and the fixtures are not. A pattern with no body drops what it matches.
NO_FIXTURES = rb"^pyneedle\._core\.testing$:"


def place(built: Path) -> bool:
    """Whether the package's copy changed."""
    placed = PACKAGE / built.name
    if placed.exists() and filecmp.cmp(built, placed):
        return False
    # A rename, since writing into a library crashes the processes that have it mapped.
    Path(shutil.copy2(built, placed.with_suffix(".part"))).replace(placed)
    return True


def main(build: Path) -> None:
    if (build / ADAPTER).exists():
        place(build / ADAPTER)
    else:
        (PACKAGE / ADAPTER).unlink(missing_ok=True)
    if not place(build / ("_core" + sysconfig.get_config_var("EXT_SUFFIX"))):
        return
    stubgen = [sys.executable, "-m", "nanobind.stubgen", "--quiet", "--module", "pyneedle._core"]
    files = ["--pattern-file", "/dev/stdin", "--output-file", str(PACKAGE / "_core.pyi")]
    subprocess.run([*stubgen, *files], input=NO_FIXTURES, cwd=PACKAGE.parent, check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
