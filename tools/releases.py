"""The DPC++ releases that the build knows, and what goes with each. PYNEEDLE_DPCPP chooses one.

scikit-build-core reads the package's dependencies from here.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple


class Release(NamedTuple):
    name: str
    compiler: str
    """The version of conda-forge's package."""
    dependencies: tuple[str, ...]


_RELEASES = (
    Release("2025.3", "2025.3.2", ("intel-opencl-rt==2025.3.*", "intel-sycl-rt==2025.3.*")),
    # All that numba-dpex's only release works with.
    Release(
        "2024.2",
        "2024.2.1",
        (
            "dpcpp-cpp-rt==2024.2.1",
            "dpctl==0.17.0",
            "dpnp==0.15.0",
            "intel-opencl-rt==2024.2.1",
            "numba==0.59.1",
            "numba-dpex==0.23.0",
            "numpy<2",
        ),
    ),
)


def chosen() -> Release:
    name = os.environ.get("PYNEEDLE_DPCPP") or _RELEASES[0].name
    for release in _RELEASES:
        if release.name == name:
            return release
    names = " or ".join(release.name for release in _RELEASES)
    raise SystemExit(f"pyneedle: PYNEEDLE_DPCPP must be {names}, not {name!r}")


def dynamic_metadata(
    settings: Mapping[str, list[str]], _project: Mapping[str, object]
) -> dict[str, list[str]]:
    return {"dependencies": [*chosen().dependencies, *settings["common"]]}


def dynamic_wheel(_settings: Mapping[str, object]) -> dict[str, bool]:
    """A wheel that is built from an sdist may choose another release."""
    return {"dependencies": True}
