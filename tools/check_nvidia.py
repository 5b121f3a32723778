"""Check a build with NVIDIA code: check_nvidia.py BUILD [EXTENSION].

Every kernel of the extension must have NVIDIA code, and the float32 kernels that decide a
training step's speed must keep their values in registers. Kernels for tensor cores must do so
too, and their machine code must hold the instructions that they are written for.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cuda_toolkit import find_disassembler

# Matched against a kernel's source path, then its name.
FAMILIES = {
    "GEMM": r"^kernels/gemm/",
    "conv": r"^kernels/conv/",
    "attention": r"^kernels/attention/",
    "Adam": r"^kernels/optim/.*[Aa]dam",
}
TENSOR_FAMILIES = ("GEMM", "conv", "attention")
FIRST_TENSOR_ARCHITECTURE = 80
# What mma, ldmatrix and cp.async become.
TENSOR_INSTRUCTIONS = ("HMMA", "LDSM", "LDGSTS")
FATBIN_SIGNATURE = bytes.fromhex("50ed55ba01001000")


class Kernel(NamedTuple):
    source: str
    symbol: str
    name: str
    architecture: int
    stack: int
    spills: int
    registers: int

    @property
    def is_float32_gpu_schedule(self) -> bool:
        """A CPU schedule's NVIDIA code is an empty function, and so proves nothing."""
        return "for_each_task" not in self.name and not re.search(r"\bdouble\b", self.name)

    @property
    def is_for_tensor_cores(self) -> bool:
        """Such a kernel runs on teams, and its body's type says "tensor"."""
        return "for_each_team" in self.name and "tensor" in self.name.lower()

    def is_of(self, family: str) -> bool:
        return bool(re.search(FAMILIES[family], f"{self.source} {self.name}"))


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
            architecture = int(re.findall(r"for 'sm_(\d+)", report)[0])
            yield Kernel(log.removesuffix(".log"), symbol, name, architecture, *totals)


def opcodes_in(object_file: Path, symbols: list[str]) -> dict[str, set[str]]:
    """The opcodes, and their modifiers, in the machine code of each of these kernels."""
    tools = find_disassembler()
    contents = object_file.read_bytes()
    start = contents.index(FATBIN_SIGNATURE)
    size = 16 + int.from_bytes(contents[start + 8 : start + 16], "little")
    with tempfile.NamedTemporaryFile(suffix=".fatbin") as fatbin:
        Path(fatbin.name).write_bytes(contents[start : start + size])
        dumper = str(tools / "cuobjdump")
        command = [dumper, "--dump-sass", "--function", ",".join(symbols), fatbin.name]
        environment = os.environ | {"NVDISASM_PATH": str(tools)}
        listing = subprocess.run(
            command, env=environment, capture_output=True, text=True, check=True
        ).stdout
    _, *parts = re.split(r"Function : (\w+)", listing)
    return {
        symbol: set(re.findall(r"\b[A-Z]\w+", code))
        for symbol, code in zip(parts[::2], parts[1::2], strict=True)
    }


def find_tensor_problems(kernels: list[Kernel], folder: Path) -> Iterator[str]:
    if all(kernel.architecture < FIRST_TENSOR_ARCHITECTURE for kernel in kernels):
        return
    kernels = [kernel for kernel in kernels if kernel.is_for_tensor_cores]
    complete = []
    for source in sorted({kernel.source for kernel in kernels}):
        members = [kernel for kernel in kernels if kernel.source == source]
        opcodes = opcodes_in(folder / f"{source}.o", [kernel.symbol for kernel in members])
        for kernel in members:
            held = opcodes[kernel.symbol]
            # Ragged operands cannot be copied in chunks, and ldmatrix cannot transpose TF32.
            needed = ("HMMA",) if "TF32" in held else ("HMMA", "LDSM")
            if missing := [name for name in needed if name not in held]:
                yield f"{source}: no {' or '.join(missing)} in {kernel.name}"
            if held.issuperset(TENSOR_INSTRUCTIONS):
                complete.append(kernel)
    instructions = ", ".join(TENSOR_INSTRUCTIONS)
    for family in TENSOR_FAMILIES:
        if count := sum(kernel.is_of(family) for kernel in complete):
            print(f"{family}: {count} kernels hold {instructions}")
        else:
            yield f"found no {family} kernel that holds {instructions}"


def find_problems(kernels: list[Kernel], extension: bytes) -> Iterator[str]:
    # The host's code launches a kernel by this name.
    launched = {
        name.decode() for name in re.findall(rb"\0(_ZTS\w+nd_itemILi\dE\w+)(?=\0)", extension)
    }
    if not launched:
        yield "the extension names no kernel"
    for name in short_names(sorted(launched - {kernel.symbol for kernel in kernels})):
        if "for_each_task" not in name:  # No card runs a CPU schedule.
            yield f"no NVIDIA code for {name}"
    for family in FAMILIES:
        members = [
            kernel for kernel in kernels if kernel.is_float32_gpu_schedule and kernel.is_of(family)
        ]
        if not members:
            yield f"found no float32 {family} kernel"
            continue
        print(
            f"{family}: {len(members)} float32 kernels, with at most "
            f"{max(kernel.registers for kernel in members)} registers and "
            f"{max(kernel.stack for kernel in members)} bytes of stack"
        )
    for kernel in kernels:
        is_in_family = kernel.is_float32_gpu_schedule and any(map(kernel.is_of, FAMILIES))
        if kernel.spills and (is_in_family or kernel.is_for_tensor_cores):
            yield f"{kernel.source}: {kernel.spills} bytes of spills in {kernel.name}"


def main(build: Path, extension: Path | None = None) -> None:
    kernels = list(read_kernels(build / "nvidia"))
    print(f"{len(kernels)} kernels are compiled for NVIDIA")
    extension = extension or next(build.glob("_core.*.so"))
    problems = [
        *find_problems(kernels, extension.read_bytes()),
        *find_tensor_problems(kernels, build / "nvidia"),
    ]
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
