"""Print the folder of this Python's headers, installing those of its release if it has none.

CMake runs this. Only the path goes to standard output.
"""

from __future__ import annotations

import sys
import sysconfig
from pathlib import Path

from conda_cache import InstallError, ensure

VERSION = sysconfig.get_python_version()
ALTERNATIVE = f"To use your own, install them: Debian's package is python{VERSION}-dev."

NOTICE = f"""\
pyneedle: this Python has no headers, so the build is downloading them.
  What:    Python {VERSION}, from conda-forge
  Where:   {{prefix}}
  {ALTERNATIVE}
"""


def find_headers() -> Path:
    own = Path(sysconfig.get_path("include"))
    if (own / "Python.h").is_file():
        return own
    # All builds of a release have one ABI, but for the debug and the free-threaded ones.
    if sys.abiflags:
        raise InstallError(f"those of its ABI, {sys.abiflags}, cannot be downloaded. {ALTERNATIVE}")
    return ensure("python", [f"python={VERSION}"], NOTICE, ALTERNATIVE) / f"include/python{VERSION}"


if __name__ == "__main__":
    try:
        print(find_headers())
    except InstallError as error:
        sys.exit(f"pyneedle: this Python has no headers, and {error}")
