"""Print the path of a SYCL compiler, installing a pinned one if the machine has none.

CMake runs this before it enables C++. Only the path goes to standard output.
"""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import releases
from conda_cache import InstallError, ensure

RELEASE = releases.chosen()
# GCC 12 supplies the C++ library: a newer one would need a libstdc++ that users lack.
PACKAGES = (
    f"dpcpp_impl_linux-64={RELEASE.compiler}",
    "gxx_impl_linux-64=12",
    "sysroot_linux-64=2.28",
)
ALTERNATIVE = f"To use your own, put DPC++ {RELEASE.name}'s icpx on PATH, or set CXX to it."

NOTICE = f"""\
pyneedle: no SYCL compiler was found, so the build is downloading one.
  What:    Intel oneAPI DPC++ {RELEASE.name} and GCC 12, from conda-forge (700 MB; 3 GB on disk)
  Where:   {{prefix}}
  Licence: DPC++ is under the Intel End User License Agreement for Developer Tools;
           GCC is under the GPL 3.0 with the runtime library exception.
  To use your own compiler, set CXX. To forbid this download, set PYNEEDLE_NO_DOWNLOAD=1.
"""


def predefines(macro: str, *compiler: str) -> bool:
    with tempfile.NamedTemporaryFile(suffix=".cpp") as empty:
        command = [*compiler, "-E", "-dM", empty.name]
        probe = subprocess.run(command, capture_output=True, text=True, check=False)
    return probe.returncode == 0 and macro in probe.stdout


def compiles_sycl(compiler: str) -> bool:
    is_dpcpp = predefines("SYCL_LANGUAGE_VERSION", compiler, "-fsycl")
    return is_dpcpp or predefines("__ADAPTIVECPP__", compiler)  # which refuses -fsycl


def users_compiler() -> str | None:
    oneapi = Path(os.environ.get("ONEAPI_ROOT", "/opt/intel/oneapi"))
    for name in (os.environ.get("CXX"), "icpx", str(oneapi / "compiler/latest/bin/icpx")):
        path = shutil.which(name) if name else None
        if path and compiles_sycl(path):
            return path
    return None


def find_compiler() -> str:
    if compiler := users_compiler():
        return compiler
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise InstallError(f"DPC++ can be downloaded only for Linux on x86-64. {ALTERNATIVE}")
    return str(ensure("dpcpp", PACKAGES, NOTICE, ALTERNATIVE) / "bin/icpx")


if __name__ == "__main__":
    try:
        print(find_compiler())
    except InstallError as error:
        sys.exit(f"pyneedle: no SYCL compiler was found, and {error}")
