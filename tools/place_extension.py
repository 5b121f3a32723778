"""Copy a build's extension into the checkout's package, and generate its type stubs."""

from __future__ import annotations

import filecmp
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent / "pyneedle"
# The stubs are shipped, and the fixtures are not. A pattern with no body drops what it matches.
NO_FIXTURES = rb"^pyneedle\._core\.testing$:"


def main(build: Path) -> None:
    name = "_core" + sysconfig.get_config_var("EXT_SUFFIX")
    built, placed = build / name, PACKAGE / name
    if placed.exists() and filecmp.cmp(built, placed):
        return
    # A rename, since writing into a library crashes the processes that have it mapped.
    Path(shutil.copy2(built, placed.with_suffix(".part"))).replace(placed)
    stubgen = [sys.executable, "-m", "nanobind.stubgen", "--quiet", "--module", "pyneedle._core"]
    files = ["--pattern-file", "/dev/stdin", "--output-file", str(PACKAGE / "_core.pyi")]
    subprocess.run([*stubgen, *files], input=NO_FIXTURES, cwd=PACKAGE.parent, check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
