"""Kernels and training steps against PyTorch. The sides alternate, each in its own process."""

from __future__ import annotations

import argparse
import importlib.util
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks import kernels, steps, worker
from benchmarks.cases import Step, cases_in
from benchmarks.sides import Sides, ask


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases that match")
    parser.add_argument("--device", help="cpu, gpu:1 and so on; else the default device")
    parser.add_argument("--rounds", type=int, default=3, help="0 only compares the results")
    parser.add_argument(
        "--precision",
        choices=("float32", "bfloat16", "float16"),
        default="float32",
        help="of both sides' products and convs, and of the steps' autocast",
    )
    parser.add_argument("--compile", action="store_true", help="torch.compile too: takes minutes")
    parser.add_argument("--jax", action="store_true", help=f"for {' and '.join(steps.IN_JAX)}")
    arguments = parser.parse_args()
    if arguments.jax and importlib.util.find_spec("jax") is None:
        parser.error("--jax needs JAX: run `pip install jax`")
    if arguments.jax and arguments.precision != "float32":
        parser.error("--jax is for float32")
    if arguments.rounds < 0:
        parser.error("--rounds cannot be negative")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # so that OpenBLAS makes its own choice
        os.environ.pop(name, None)
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn) as ours,
        ProcessPoolExecutor(1, spawn) as theirs,
        ProcessPoolExecutor(1, spawn) as third,
        ProcessPoolExecutor(1, spawn) as fourth,
    ):
        try:
            known = cases_in(arguments.precision)
            cases = [case for case in known if re.search(arguments.pattern, case.name)]
            description, device, peer = ask(ours, worker.start, "pyneedle", arguments.device)
        except (ValueError, RuntimeError, re.error) as error:
            parser.error(str(error))
        if not cases:
            parser.error(f"no case matches {arguments.pattern!r}")
        print(description, ask(theirs, worker.start, "torch", peer), sep="\n")
        jax = third if arguments.jax else None
        if jax is not None:
            print(ask(jax, worker.start, "jax", peer))
        sides, passed = Sides(ours, theirs), True
        if single := [case for case in cases if not isinstance(case, Step)]:
            openblas = fourth if peer == "cpu" and arguments.rounds else None
            if openblas is not None:
                print(ask(openblas, worker.start, "numpy", peer))
            passed &= kernels.run(single, sides, openblas, arguments.rounds)
        if workloads := [case for case in cases if isinstance(case, Step)]:
            settings = steps.Settings(device, arguments.rounds, arguments.compile, jax)
            passed &= steps.run(workloads, sides, settings)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
