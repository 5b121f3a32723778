"""Print the path of PoCL's driver, which gives the tests a second device. Installs it if needed."""

import sys

from conda_cache import InstallError, ensure

# PoCL links each kernel, and looks for a linker in its own prefix first.
PACKAGES = ("pocl-cpu=7", "ld_impl_linux-64")
NOTICE = "pyneedle: downloading PoCL 7 (MIT licence) from conda-forge for the tests, to {prefix}"

if __name__ == "__main__":
    try:
        prefix = ensure("pocl", PACKAGES, NOTICE, "Only the tests of two devices need it.")
    except InstallError as error:
        sys.exit(f"pyneedle: {error}")
    print(prefix / "lib/libpocl.so")
