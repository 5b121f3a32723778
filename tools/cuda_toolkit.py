"""Print the root of a CUDA toolkit that DPC++ can use, installing its few needed parts if none is.

CMake runs this for a build with NVIDIA code. Only the path goes to standard output.
"""

from __future__ import annotations

import contextlib
import io
import os
import re
import shutil
import sys
from pathlib import Path

from conda_cache import InstallError, ensure

PACKAGES = ("cuda-nvcc-tools=12.9", "cuda-nvvm-impl=12.9", "cuda-cudart-dev_linux-64=12.9")
PARTS = ("bin/ptxas", "bin/fatbinary", "nvvm/libdevice/libdevice.10.bc", "include/cuda.h")
MAJOR_VERSION = 12
ALTERNATIVE = f"To use your own, set CUDA_PATH to the root of a CUDA {MAJOR_VERSION} toolkit."

NOTICE = """\
pyneedle: no CUDA 12 toolkit was found, so the build is downloading parts of one.
  What:    ptxas, fatbinary, libdevice and headers of CUDA 12.9, from conda-forge (300 MB on disk)
  Where:   {prefix}
  Licence: NVIDIA's End User License Agreement for the CUDA Toolkit.
  To use your own toolkit, set CUDA_PATH. To forbid this download, set PYNEEDLE_NO_DOWNLOAD=1.
"""

DISASSEMBLER_PACKAGES = ("cuda-cuobjdump=12.9", "cuda-nvdisasm=12.9")
DISASSEMBLER_NOTICE = """\
pyneedle: checking NVIDIA's machine code needs its disassembler, which is being downloaded.
  What:    cuobjdump and nvdisasm of CUDA 12.9, from conda-forge
  Where:   {prefix}
  Licence: NVIDIA's End User License Agreement for the CUDA Toolkit.
"""


def defect(root: Path) -> str | None:
    for part in PARTS:
        if not (root / part).is_file():
            return f"it has no {part}"
    header = (root / "include/cuda.h").read_text(errors="replace")
    version = re.search(r"#define CUDA_VERSION (\d+)", header)
    if not version or int(version[1]) // 1000 != MAJOR_VERSION:
        return f"it is not CUDA {MAJOR_VERSION}"
    return None


def users_toolkit() -> Path | None:
    named = os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME")
    ptxas = shutil.which("ptxas")
    for root in filter(
        None, (named, ptxas and Path(ptxas).resolve().parents[1], "/usr/local/cuda")
    ):
        problem = defect(Path(root))
        if not problem:
            return Path(root).absolute()
        if root is named or Path(root).exists():
            print(f"pyneedle: passing over the CUDA toolkit {root}: {problem}.", file=sys.stderr)
    return None


def find_toolkit() -> Path:
    if root := users_toolkit():
        return root
    root = ensure("cuda", PACKAGES, NOTICE, ALTERNATIVE)
    for name, folder in (("include", "include"), ("lib64", "lib")):  # as NVIDIA lays them out
        with contextlib.suppress(FileExistsError):
            (root / name).symlink_to(f"targets/x86_64-linux/{folder}")
    return root


def find_disassembler() -> Path:
    """The folder of cuobjdump and nvdisasm. Only check_nvidia.py needs them, and no build does."""
    with contextlib.redirect_stderr(io.StringIO()):  # The build has said what it passed over.
        root = users_toolkit()
    if not root or not all((root / "bin" / tool).is_file() for tool in ("cuobjdump", "nvdisasm")):
        root = ensure("cuda-disassembler", DISASSEMBLER_PACKAGES, DISASSEMBLER_NOTICE, ALTERNATIVE)
    return root / "bin"


if __name__ == "__main__":
    try:
        print(find_toolkit())
    except InstallError as error:
        sys.exit(f"pyneedle: no CUDA {MAJOR_VERSION} toolkit was found, and {error}")
