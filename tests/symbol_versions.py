"""What a library needs of the system that loads it."""

import re
import subprocess
from pathlib import Path

import pytest
from support import sycl_compiler

# The newest symbol versions of RHEL 8 and Debian 10: glibc 2.28, and GCC 8's libraries.
OLDEST_SYSTEM = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 25), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}


def assert_loads_on_the_oldest_system(*libraries):
    readelf = Path(sycl_compiler()).with_name("x86_64-conda-linux-gnu-readelf")
    if not readelf.exists():
        pytest.skip("a compiler of the user's own builds for the user's own system")
    table = subprocess.check_output([readelf, "--dyn-syms", "--wide", *libraries], text=True)

    needed = re.findall(r" UND (\S+)@(GLIBC|GLIBCXX|CXXABI|GCC)_([\d.]+)", table)
    assert {family for _, family, _ in needed} == set(OLDEST_SYSTEM)
    assert not [
        f"{symbol}@{family}_{version}"
        for symbol, family, version in needed
        if tuple(map(int, version.split("."))) > OLDEST_SYSTEM[family]
    ]
    # cmake/OldLibstdcxx.cmake's copies neither stand in for the system's, nor lack a part.
    assert not re.findall(r" \d+ (_ZNSt15__exception_ptr\S+)", table)
    assert not re.findall(r" UND (_Z(?:St|NK?St|N9__gnu_cxx|N10__cxxabiv1)[^@\s]+)$", table, re.M)
