"""Makes the SYCL runtime findable and loads the extension. Importing this touches no device."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import importlib
import importlib.util
import os
import sys
from pathlib import Path

from pyneedle.runtime import cuda_adapter, processor
from pyneedle.runtime.folders import find_runtime_library, without_spaces

# Those of DPC++ 2025 and 2024. An environment holds the one that the build asked for.
_SYCL_LIBRARIES = ("libsycl.so.8", "libsycl.so.7")
_CPU_DRIVER = "libintelocl.so"
_PACKAGE = Path(__file__).resolve().parent.parent


def find_sycl() -> Path | None:
    return next(filter(None, map(find_runtime_library, _SYCL_LIBRARIES)), None)


def _register_cpu_driver() -> None:
    # The wheel's .icd file holds a placeholder path, so the loader must be told of the driver.
    # It reads this list as well as the system's, so no device of the user's is hidden.
    listed = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(":") if name]
    if any(Path(name).name == _CPU_DRIVER and Path(name).is_file() for name in listed):
        return
    if driver := find_runtime_library(_CPU_DRIVER):
        os.environ["OCL_ICD_FILENAMES"] = ":".join([*listed, str(without_spaces(driver))])


def _prepare_2024(folder: Path) -> None:
    # That release's libraries need these, and do not look for them in their own folder.
    for name in ("libintlc.so.5", "libsvml.so", "libirng.so", "libimf.so", "libOpenCL.so.1"):
        ctypes.CDLL(str(folder / name))
    # Left to choose, it ends the process on a processor that is newer than itself, such as Zen 5.
    with contextlib.suppress(OSError):
        os.environ.setdefault(
            "CL_CONFIG_CPU_TARGET_ARCH", processor.driver_target(processor.flags())
        )


def _preload_sycl() -> None:
    for name in _SYCL_LIBRARIES:
        with contextlib.suppress(OSError):
            ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
            return  # another package has loaded it, and two copies do not mix
    if library := find_sycl():
        if library.name == _SYCL_LIBRARIES[1]:
            _prepare_2024(library.parent)
        ctypes.CDLL(str(library))


def _missing_extension() -> str:
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    text = f"pyneedle's extension (_core) is not built for {python} in {_PACKAGE}. "
    if not (_PACKAGE.parent / "CMakeLists.txt").exists():
        return text + "Build it by running `pip install .` in a checkout of pyneedle."
    return text + (
        "That is a source checkout, which shadows any installed pyneedle. Run `make build` in "
        f"{_PACKAGE.parent}, or run `pip install .` there and start Python from another folder."
    )


def _advice() -> str:
    ours = find_sycl()
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        paths = (Path(folder, name) for name in ("libur_loader.so.0", *_SYCL_LIBRARIES))
        theirs = next(filter(os.path.isfile, paths), None)
        if ours and theirs and theirs.parent.resolve() != ours.parent.resolve():
            return (
                f"LD_LIBRARY_PATH puts {theirs} before the runtime in {ours.parent}. Take that "
                "folder off it, or start from a shell without oneAPI's setvars.sh."
            )
    return (
        "To install them and rebuild it, run `pip install --force-reinstall .` or "
        "`make clean build` in a checkout."
    )


def _load() -> None:
    if importlib.util.find_spec("pyneedle._core") is None:
        raise ImportError(_missing_extension())
    _register_cpu_driver()
    # Unless told otherwise, Intel's CPU driver offers 32 or 256 KB. A product wants half of L2 for
    # its panels, and room for its sums. Only what a kernel asks for is ever touched.
    os.environ.setdefault("CL_CONFIG_CPU_FORCE_LOCAL_MEM_SIZE", "4MB")
    try:
        _preload_sycl()
        core = importlib.import_module("pyneedle._core")
    except (ImportError, OSError) as error:
        raise ImportError(
            f"pyneedle's extension in {_PACKAGE} could not be loaded: {error}. It needs the "
            "packages intel-sycl-rt and intel-opencl-rt of its compiler's release, by default "
            f"2025.3. {_advice()}"
        ) from error
    cuda_adapter.preload()
    atexit.register(core.drain_devices)


_load()
