#!/usr/bin/env python3
"""Run a packed pyneedle, which needs no installing. Arguments after a part go to that part.

  run                    devices, check, tests and benchmarks, in that order
  run check,tests        some of them
  run tests -x -k conv   one of them, with its own arguments
  run python script.py   anything else, in the same environment

Each runs in the archive's folder, but for `python`.
"""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PARTS = {
    "devices": ["-m", "pyneedle", "devices"],
    "check": ["-m", "pyneedle", "check"],
    # These import a browser's driver, dpctl or transformers, so a marker comes too late.
    "tests": [
        *("-m", "pytest", "-m", "not full and not workstation"),
        "--ignore-glob=tests/memory/test_report*.py",
        "--ignore=tests/memory/test_plans.py",
        "--ignore=tests/torch_backend",
        "--ignore=tests/interop/test_dpctl.py",
        "--ignore=tests/reliability/test_runtimes.py",
        "--ignore=tests/layers/test_gpt2.py",
    ],
    "benchmarks": ["-m", "benchmarks"],
}


def link_cuda_driver() -> None:
    """Upstream's adapter opens libcuda.so, a name that containers often leave out."""
    link = ROOT / "lib/libcuda.so"
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return  # `pyneedle devices` says so
    maps = Path("/proc/self/maps").read_text().splitlines()
    driver = next(Path(line.split(maxsplit=5)[-1]) for line in maps if "/libcuda.so" in line)
    if link.resolve() != driver:
        link.unlink(missing_ok=True)
        link.symlink_to(driver)


def environment() -> dict[str, str]:
    env = {"PYTHONUNBUFFERED": "1", **os.environ, "PYTEST_PLUGINS": "pytest_pyneedle"}
    for name, folder in (("PYTHONPATH", ROOT), ("LD_LIBRARY_PATH", ROOT / "lib")):
        env[name] = ":".join(filter(None, [str(folder), env.get(name)]))
    return env


def main(chosen: str = ",".join(PARTS), *arguments: str) -> int:
    parts = chosen.split(",")
    if chosen != "python" and (not PARTS.keys() >= set(parts) or (arguments and len(parts) > 1)):
        sys.exit(__doc__)
    if not (ROOT / "pyneedle" / f"_core{sysconfig.get_config_var('EXT_SUFFIX')}").exists():
        packed = " ".join(path.name for path in ROOT.glob("pyneedle/_core.*.so")) or "no extension"
        sys.exit(f"This archive holds {packed}, which Python {sys.version.split()[0]} cannot load.")
    if (ROOT / "lib/libur_adapter_cuda.so.0").exists():
        link_cuda_driver()
    if chosen == "python":
        os.execve(sys.executable, [sys.executable, *arguments], environment())
    failed = []
    for part in parts:
        print(f"== {part}", flush=True)
        command = [sys.executable, *PARTS[part], *arguments]
        if subprocess.call(command, cwd=ROOT, env=environment()) != 0:
            failed.append(part)
    print(f"== failed: {', '.join(failed)}" if failed else "== passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
