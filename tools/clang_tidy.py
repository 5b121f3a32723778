"""Run clang-tidy on every source of a build: the one that comes with DPC++, which knows SYCL."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "sycl_src"


def check(entry: dict[str, str]) -> bool:
    compiler, *arguments = shlex.split(entry["command"])
    tools = Path(compiler).resolve().parent
    # The host pass sees every kernel too, and needs none of icpx's own flags.
    flags = [flag for flag in arguments if flag.startswith(("-I", "-D", "-std="))]
    flags += [
        f"-isystem{arguments[i + 1]}" for i, flag in enumerate(arguments) if flag == "-isystem"
    ]
    flags += [f"-isystem{tools.parent / 'include'}", "-DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING"]
    flags += ["-w"]  # the build reports the compiler's own warnings
    result = subprocess.run(
        [tools / "compiler/clang-tidy", "--quiet", entry["file"], "--", *flags],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main(build: Path) -> None:
    entries = json.loads((build / "compile_commands.json").read_text())
    ours = [entry for entry in entries if SOURCES in Path(entry["file"]).resolve().parents]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(check, ours)).count(False)
    print(f"clang-tidy: {len(ours)} files, {failures} with findings")
    sys.exit(1 if failures or not ours else 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
