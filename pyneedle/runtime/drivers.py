"""Why a device may be missing: what this machine's drivers, packages and settings show."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from pyneedle import _core
from pyneedle.runtime import nvidia_guard, nvidia_notes
from pyneedle.runtime.folders import find_runtime_library, has_space, load_error, read_text

_RELEASE = _core.dpcpp_release()
_PACKAGES = ("intel-sycl-rt", "intel-opencl-rt", "intel-cmplr-lib-rt", "intel-cmplr-lib-ur")
# Not the CUDA adapter, which comes apart from the rest.
_RUNTIME_LIBRARIES = (
    "libsycl.so",
    "libur_loader.so",
    "libur_adapter_opencl",
    "libur_adapter_level",
)


def _registered_drivers(root: Path) -> Iterator[tuple[str, str]]:
    """Each library that OpenCL's loader is told of, and what names it."""
    for library in filter(None, os.environ.get("OCL_ICD_FILENAMES", "").split(":")):
        yield library, "OCL_ICD_FILENAMES"
    folder = Path(os.environ.get("OCL_ICD_VENDORS") or root / "etc/OpenCL/vendors")
    for file in sorted(folder.glob("*.icd")):
        yield read_text(file).partition("\n")[0], str(file)


def _broken_drivers(root: Path) -> Iterator[str]:
    for library, source in _registered_drivers(root):
        if not library:
            yield f"{source} is empty or unreadable. It should hold the path of an OpenCL driver."
            continue
        if Path(library).name == "libintelocl.so" and has_space(Path(library)):
            yield (
                f"Intel's CPU driver cannot run from {library!r}, which has a space. Take it out "
                f"of {source}, and set PYNEEDLE_CACHE_DIR to a writable folder without one."
            )
        # The loader has tried the same, and kept the reason to itself.
        if not nvidia_guard.must_not_load(library) and (error := load_error(library)):
            yield (
                f"{source} names the driver {library!r}, which does not load ({error}). "
                "Reinstall that driver, or correct or remove the entry."
            )


def _hiding_settings(root: Path) -> Iterator[str]:
    for name in ("ONEAPI_DEVICE_SELECTOR", "SYCL_DEVICE_ALLOWLIST"):
        if name in os.environ:
            yield f"{name}={os.environ[name]} hides the devices that it does not match. Unset it."
    system = root / "etc/OpenCL/vendors"
    folder = os.environ.get("OCL_ICD_VENDORS")
    if folder and Path(folder).resolve() != system.resolve() and any(system.glob("*.icd")):
        yield f"OCL_ICD_VENDORS={folder} hides the drivers listed in {system}. Unset it."


def _mismatched_runtimes(root: Path) -> Iterator[str]:
    from importlib import metadata  # slow to import

    for package in _PACKAGES:
        for found in list(metadata.distributions(name=package))[:1]:
            if not f"{found.version}.".startswith(f"{_RELEASE}."):
                yield (
                    f"{package} is {found.version}, but pyneedle needs Intel's {_RELEASE} runtime. "
                    f"Run `pip install '{package}=={_RELEASE}.*'`."
                )
    mapped = {
        Path(line.split(maxsplit=5)[-1]) for line in read_text(root / "proc/self/maps").splitlines()
    }
    parts = sorted(path for path in mapped if path.name.startswith(_RUNTIME_LIBRARIES))
    if len({path.parent for path in parts}) > 1:
        yield (
            f"Parts of different SYCL runtimes are loaded: {', '.join(map(str, parts))}. Take the "
            "other runtime off LD_LIBRARY_PATH, or start from a shell without oneAPI's setvars.sh."
        )


def diagnose(found: Collection[_core.Device], root: Path = Path("/")) -> list[str]:
    """What may keep a device from SYCL, which found these. Each says what to do."""
    kinds = {device.kind for device in found}
    notes = [*_hiding_settings(root), *_broken_drivers(root), *_mismatched_runtimes(root)]
    if "cpu" not in kinds and find_runtime_library("libintelocl.so") is None:
        notes.append(
            "Intel's CPU driver is not installed in this environment. "
            f"Run `pip install 'intel-opencl-rt=={_RELEASE}.*'`."
        )
    notes.extend(nvidia_notes.diagnose(any(each.backend == "cuda" for each in found), root))
    if not kinds and not notes:
        notes.append(
            "No driver offers a device with USM device allocations. "
            "Run with SYCL_UR_TRACE=1 and OCL_ICD_ENABLE_TRACE=1 to see what is loaded."
        )
    return notes
