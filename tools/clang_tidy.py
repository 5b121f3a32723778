"""Run clang-tidy on every source of a build. Installs it if needed."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from conda_cache import InstallError, ensure

# From release 22 on it passes over system headers, which makes it twice as fast as DPC++'s own.
PACKAGES = ("clang-tools=22.1", "clang-22=22.1")
NOTICE = "pyneedle: downloading clang-tidy 22 (Apache licence) from conda-forge, to {prefix}"
SOURCES = Path(__file__).resolve().parent.parent / "sycl_src"


def flags_for(entry: dict[str, str]) -> list[str]:
    compiler, *arguments = shlex.split(entry["command"])
    tools = Path(compiler).resolve().parent
    # The host pass sees every kernel too, and needs none of icpx's own flags.
    kept = ("-I", "-D", "-std=", "--gcc-", "--sysroot=")
    flags = [flag for flag in arguments if flag.startswith(kept)]
    flags += [
        f"-isystem{arguments[i + 1]}" for i, flag in enumerate(arguments) if flag == "-isystem"
    ]
    flags += [f"-isystem{tools.parent / 'include'}", "-DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING"]
    flags += ["-w"]  # the build reports the compiler's own warnings
    return flags


@cache
def includes_sycl(source: Path) -> bool:
    text = source.read_text()
    headers = [SOURCES / name for name in re.findall(r'^#include "(.*)"', text, re.M)]
    return "<sycl/sycl.hpp>" in text or any(h.exists() and includes_sycl(h) for h in headers)


def precompile_sycl(tools: Path, entry: dict[str, str], folder: Path) -> Path:
    """Here a function template has no body until it is used. Our own code is parsed in full."""
    header, precompiled = folder / "sycl.hpp", folder / "sycl.pch"
    header.write_text("#include <sycl/sycl.hpp>\n")
    clang = tools / "clang-22"
    flags = [*flags_for(entry), "-fdelayed-template-parsing", "-fpch-instantiate-templates"]
    subprocess.run([clang, "-xc++-header", *flags, header, "-o", precompiled], check=True)
    return precompiled


def check(tools: Path, precompiled: Path, entry: dict[str, str]) -> bool:
    tidy, flags = tools / "clang-tidy", flags_for(entry)
    if includes_sycl(Path(entry["file"])):
        flags += ["-include-pch", str(precompiled)]
    result = subprocess.run(
        [tidy, "--quiet", entry["file"], "--", *flags], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main(build: Path) -> None:
    entries = json.loads((build / "compile_commands.json").read_text())
    ours = [entry for entry in entries if SOURCES in Path(entry["file"]).resolve().parents]
    if not ours:
        sys.exit(f"clang-tidy: {build} compiles nothing from {SOURCES}")
    try:
        tools = ensure("clang", PACKAGES, NOTICE, "`make lint-quick` does without it.") / "bin"
    except InstallError as error:
        sys.exit(f"pyneedle: {error}")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        precompiled = precompile_sycl(tools, ours[0], Path(folder))
        failures = list(pool.map(partial(check, tools, precompiled), ours)).count(False)
    print(f"clang-tidy: {len(ours)} files, {failures} with findings")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
