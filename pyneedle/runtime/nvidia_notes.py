"""What stands between this machine's NVIDIA GPUs and SYCL."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from pyneedle import _core
from pyneedle.runtime import cuda_adapter, nvidia_guard
from pyneedle.runtime.folders import load_error, on_library_path, read_text

_RELEASE = _core.dpcpp_release()
_NO_CARD, _NO_LIBRARY = "CUDA_ERROR_NO_DEVICE", "libcuda.so.1: cannot open shared object file"
_DRIVER_FILES = ("proc/driver/nvidia/version", "dev/nvidiactl", "usr/lib/wsl/lib/libcuda.so.1")


def _has_card(root: Path) -> bool:
    return any(
        read_text(card / "vendor").strip() == "0x10de"
        and read_text(card / "class").startswith("0x03")
        for card in root.glob("sys/bus/pci/devices/*")
    )


def _has_driver(root: Path) -> bool:
    files = [*(root / path for path in _DRIVER_FILES), *on_library_path(cuda_adapter.DRIVER)]
    return any(file.exists() for file in files)


def _advice(problem: str = "") -> str:
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is not None and (not problem or _NO_CARD in problem):
        return f"CUDA_VISIBLE_DEVICES={setting} may hide the GPU. Unset it."
    return "See that `nvidia-smi` works, and else reinstall NVIDIA's driver."


def _users_adapter(adapter: Path) -> str:
    ours = f"Remove {adapter} to use pyneedle's own adapter."
    if error := load_error(cuda_adapter.DRIVER):
        return f"NVIDIA's driver library does not load ({error}). Reinstall the driver."
    if error := load_error(str(adapter)):
        return f"Your CUDA adapter does not load ({error}). {ours}"
    if load_error("libcuda.so"):
        return (
            "Your CUDA adapter needs the name libcuda.so, but the driver has only libcuda.so.1. "
            f"Make that symbolic link in a folder on LD_LIBRARY_PATH. Or: {ours}"
        )
    return f"NVIDIA's driver and your CUDA adapter both load, but offer no GPU. {_advice()} {ours}"


def _our_adapter() -> Iterator[str]:
    if not cuda_adapter.OURS.exists():
        yield (
            f"This build has no CUDA adapter, which it makes only with Intel's DPC++ 2025.3. Put "
            f"the {cuda_adapter.NAME} of your compiler on LD_LIBRARY_PATH."
        )
    elif error := load_error(str(cuda_adapter.OURS)):
        yield f"pyneedle's CUDA adapter does not load ({error}). Install pyneedle again."
    elif (problem := cuda_adapter.problem()) is not None:
        yield f"There is no NVIDIA GPU: {problem or 'the driver counts none'}. {_advice(problem)}"
    elif "UR_ADAPTERS_FORCE_LOAD" in os.environ:
        yield "UR_ADAPTERS_FORCE_LOAD keeps SYCL from pyneedle's CUDA adapter. Unset it."
    elif "ONEAPI_DEVICE_SELECTOR" not in os.environ:  # which has a note of its own
        yield (
            "SYCL looked for its back ends before pyneedle was imported, and so missed the CUDA "
            "adapter. Import pyneedle before the first use of dpctl or another SYCL library."
        )


def is_broken() -> bool:
    """Whether a fault keeps a GPU from SYCL, and not the mere lack of a card or a driver."""
    problem = nvidia_guard.crash() or cuda_adapter.problem()
    return bool(problem and _NO_CARD not in problem and _NO_LIBRARY not in problem)


def diagnose(has_cuda_device: bool, root: Path) -> Iterator[str]:
    users = cuda_adapter.users_own()
    if ending := nvidia_guard.crash():  # then neither library may be loaded here
        cure = (
            f"Your CUDA adapter must be for Intel's {_RELEASE} runtime; remove {users} to use "
            "pyneedle's own."
            if users
            else "Reinstall NVIDIA's driver."
        )
        yield f"NVIDIA GPUs are left out, since a process that lists them {ending}. {cure}"
    elif has_cuda_device:
        if problem := cuda_adapter.problem():
            yield f"An NVIDIA GPU is left out: {problem}. See that `nvidia-smi` works."
    elif not _has_driver(root):
        if _has_card(root):
            yield (
                "There is an NVIDIA GPU, but its driver is not loaded. Install NVIDIA's driver, or "
                "give this container the GPU, and see that `nvidia-smi` works."
            )
    elif not _core.nvidia_architecture():
        yield (
            "An NVIDIA driver is present, but this build has no NVIDIA code. Run `pip install .` "
            "again, which finds the card, or `make build PYNEEDLE_NVIDIA=auto`."
        )
    elif users:
        yield _users_adapter(users)
    else:
        yield from _our_adapter()
