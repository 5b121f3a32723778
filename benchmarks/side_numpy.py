"""Float32 products on NumPy's OpenBLAS."""

from __future__ import annotations

import numpy as np

from benchmarks.cases import Matmul, Run, Values


def start(_device: str) -> str:
    blas = np.show_config("dicts")["Build Dependencies"]["blas"]
    return f"NumPy {np.__version__} on {blas['name']} {blas['version']}"


def prepare(case: Matmul) -> Run:
    a, b = case.stored()
    a = a.T if case.transposed == "a" else a
    b = b.T if case.transposed == "b" else b
    # Otherwise the result's page faults would count, which the others' pools avoid.
    result = np.empty((case.m, case.n), np.float32)
    return lambda: [np.matmul(a, b, out=result)]


def wait() -> None:
    """NumPy queues nothing."""


def read(values: Values) -> Values:
    return values
