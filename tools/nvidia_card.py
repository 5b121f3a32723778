"""Print the NVIDIA architecture that suits this machine's cards; nothing if it has no driver.

CMake runs this when PYNEEDLE_NVIDIA is not set. Only the architecture goes to standard output.
"""

from __future__ import annotations

import ctypes
import os
import re
import signal
import subprocess

from conda_cache import InstallError, announce
from cuda_toolkit import find_toolkit

# Those that DPC++ 2025.3 compiles our kernels for. A card runs any that is not newer than itself.
ARCHITECTURES = (50, 60, 70, 75, 80, 86, 89, 90, 100, 120)
USUAL = 80
_PATIENCE_SECONDS = 120
_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*


def capabilities(driver: ctypes.CDLL) -> list[int]:
    """Such as 86 for 8.6, for each card that answers."""
    count, card, major, minor = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [
        10 * major.value + minor.value
        for ordinal in range(count.value)
        if not driver.cuDeviceGet(ctypes.byref(card), ordinal)
        and not driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, card)
        and not driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, card)
    ]


def architecture_for(cards: list[int]) -> int:
    """The oldest card decides, since the driver compiles its code for the newer ones."""
    oldest = min((card for card in cards if card >= ARCHITECTURES[0]), default=USUAL)
    usage = subprocess.check_output([find_toolkit() / "bin/ptxas", "--help"], text=True)
    known = set(map(int, re.findall(r"'sm_(\d+)'", usage)))
    return max(each for each in ARCHITECTURES if each <= oldest and each in known)


def main() -> None:
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # the build outlasts this shell's choice
    signal.alarm(_PATIENCE_SECONDS)  # a driver that hangs must not hang the build
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    cards = capabilities(driver)
    signal.alarm(0)
    try:
        architecture = f"sm_{architecture_for(cards)}"
    except InstallError as error:
        announce(f"pyneedle: building without NVIDIA code, since {error}")
        return
    found = "an NVIDIA GPU" if cards else "NVIDIA's driver, though it offers no GPU now"
    announce(f"pyneedle: found {found}; adding code for {architecture}. PYNEEDLE_NVIDIA=0 says no.")
    print(architecture)


if __name__ == "__main__":
    main()
