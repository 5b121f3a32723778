"""Check ptxas's reports of a build with NVIDIA code: check_nvidia.py BUILD [EXTENSION].

Every kernel of the extension must have NVIDIA code, and the float32 kernels that decide a
training step's speed must keep their values in registers.
"""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Matched against a kernel's source path, then its name.
FAMILIES = {
    "GEMM": r"^kernels/gemm/",
    "conv": r"^kernels/conv/",
    "attention": r"^kernels/attention/",
    "Adam": r"^kernels/optim/.*[Aa]dam",
}


class Kernel(NamedTuple):
    source: str
    symbol: str
    name: str
    stack: int
    spills: int
    registers: int

    @property
    def is_float32_gpu_schedule(self) -> bool:
        """A CPU schedule's NVIDIA code is an empty function, and so proves nothing."""
        return "for_each_task" not in self.name and not re.search(r"\bdouble\b", self.name)


def short_names(symbols: list[str]) -> Iterator[str]:
    """With template arguments, and without parameters."""
    text = subprocess.check_output(["c++filt", "-r"], input="\n".join(symbols), text=True)
    for name in text.splitlines():
        name = re.sub(r"typeinfo name for |pyneedle::|\(anonymous namespace\)::", "", name)
        while (shorter := re.sub(r"\([^()]*\)( const)?", "", name)) != name:
            name = shorter
        yield re.sub(r"::(operator|\{lambda#\d+\})", "", name)


def _total(unit: str, report: str) -> int:
    counts = re.findall(rf"(\d+) {unit}", report)
    if not counts:
        sys.exit(f"ptxas's report does not give {unit}: {report}")
    return sum(map(int, counts))


def read_kernels(folder: Path) -> Iterator[Kernel]:
    for log in (folder / "logs.txt").read_text().splitlines():
        # A kernel's report goes on with those of the functions that it calls.
        _, *parts = re.split(r"Compiling entry function '(\w+)'", (folder / log).read_text())
        symbols, reports = parts[::2], parts[1::2]
        for symbol, name, report in zip(symbols, short_names(symbols), reports, strict=True):
            totals = (_total(unit, report) for unit in ("bytes stack", "bytes spill", "registers"))
            yield Kernel(log.removesuffix(".log"), symbol, name, *totals)


def find_problems(kernels: list[Kernel], extension: bytes) -> Iterator[str]:
    # The host's code launches a kernel by this name.
    launched = {
        name.decode() for name in re.findall(rb"\0(_ZTS\w+nd_itemILi\dE\w+)(?=\0)", extension)
    }
    if not launched:
        yield "the extension names no kernel"
    for name in short_names(sorted(launched - {kernel.symbol for kernel in kernels})):
        yield f"no NVIDIA code for {name}"
    for family, pattern in FAMILIES.items():
        members = [
            kernel
            for kernel in kernels
            if kernel.is_float32_gpu_schedule
            and re.search(pattern, f"{kernel.source} {kernel.name}")
        ]
        if not members:
            yield f"found no float32 {family} kernel"
            continue
        print(
            f"{family}: {len(members)} float32 kernels, with at most "
            f"{max(kernel.registers for kernel in members)} registers and "
            f"{max(kernel.stack for kernel in members)} bytes of stack"
        )
        for kernel in members:
            if kernel.spills:
                yield f"{kernel.source}: {kernel.spills} bytes of spills in {kernel.name}"


def main(build: Path, extension: Path | None = None) -> None:
    kernels = list(read_kernels(build / "nvidia"))
    print(f"{len(kernels)} kernels are compiled for NVIDIA")
    extension = extension or next(build.glob("_core.*.so"))
    sys.exit("\n".join(find_problems(kernels, extension.read_bytes())) or 0)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
