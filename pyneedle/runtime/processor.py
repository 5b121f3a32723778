"""The instructions that this machine's processor has."""

from __future__ import annotations

# Intel's CPU driver's name for each instruction set, by the flag that shows it. The best is first.
_TARGETS = {"avx512vl": "skx", "avx2": "core-avx2", "avx": "corei7-avx"}


def flags() -> list[str]:
    """It raises OSError if there is no /proc."""
    with open("/proc/cpuinfo") as cpus:
        return next((line for line in cpus if line.startswith("flags")), "").split()[2:]


def driver_target(present: list[str]) -> str:
    """A value for CL_CONFIG_CPU_TARGET_ARCH."""
    return next((target for flag, target in _TARGETS.items() if flag in present), "corei7")
