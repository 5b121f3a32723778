"""What the tests share: PyTorch in float64 as the reference, awkward layouts, and subprocesses."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import torch

import pyneedle as ndl

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "Release"
LAYOUTS = ("contiguous", "transposed", "offset", "stepped", "reversed")
TOLERANCE = {"float32": 2e-5, "float64": 1e-11}


def randn(*shape, dtype="float32", seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def exact(values, **options):
    """A Tensor with the array's own dtype. A GPU would otherwise narrow float64."""
    return ndl.Tensor(values, dtype=values.dtype, **options)


def tensor_in_layout(values, layout, requires_grad=True):
    """A leaf with these values, as a view of the given kind. NaN lies in the gaps."""
    values = np.asarray(values)
    if layout == "contiguous" or values.ndim == 0:
        view = exact(values)
    elif layout == "transposed":
        view = exact(values.T).permute(range(values.ndim)[::-1])
    else:
        part = {"offset": slice(1, -1), "stepped": slice(1, -1, 2), "reversed": slice(-2, 0, -1)}
        index = (part[layout],) * values.ndim
        shape = [(2 * n if layout == "stepped" else n) + 2 for n in values.shape]
        whole = np.full(shape, np.nan if values.dtype.kind == "f" else 0, values.dtype)
        whole[index] = values
        view = exact(whole)[index]
    return ndl.Tensor(view, requires_grad=requires_grad)


def assert_close(actual, expected, tolerance=None):
    """Equal shapes, and errors within `tolerance` of the largest expected value, unless it is 0."""
    actual = actual.numpy() if isinstance(actual, ndl.Tensor) else np.asarray(actual)
    expected = expected.detach().numpy() if torch.is_tensor(expected) else np.asarray(expected)
    assert actual.shape == expected.shape
    tolerance = TOLERANCE.get(actual.dtype.name, 0) if tolerance is None else tolerance
    scale = np.abs(expected[np.isfinite(expected)].astype("float64")).max(initial=0) or 1
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def without_noise(gradient):
    """PyTorch's float64 gradient, or zeros if its terms cancel and only their rounding is left."""
    values = gradient.numpy(force=True)
    is_noise = np.abs(values[np.isfinite(values)]).max(initial=0) < 1e-12
    return np.where(is_noise & np.isfinite(values), 0, values)


def assert_matches_torch(ours, theirs, *arrays, layout="contiguous", tolerance=None):
    """The value, and the gradient of every float array, against PyTorch in float64."""
    floats = [array.dtype.kind == "f" for array in arrays]
    inputs = [tensor_in_layout(a, layout, f) for a, f in zip(arrays, floats, strict=True)]
    references = [
        torch.tensor(a.astype("float64") if f else a, requires_grad=f)
        for a, f in zip(arrays, floats, strict=True)
    ]
    result, expected = ours(*inputs), theirs(*references)
    assert_close(result, expected, tolerance)
    seed = randn(*result.shape, dtype=result.dtype, seed=99)
    result.backward(tensor_in_layout(seed, layout, requires_grad=False))
    expected.backward(torch.tensor(seed.astype("float64")))
    for tensor, reference in zip(inputs, references, strict=True):
        if reference.grad is not None:
            assert tensor.grad.dtype == tensor.dtype
            assert_close(tensor.grad, reference.grad, tolerance)


def anonymous_bytes():
    """Resident bytes, less those of files, which the system may drop and so hide a leak."""
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def sycl_compiler():
    return re.search(r"CMAKE_CXX_COMPILER:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]


def host_compiler():
    """The GCC that came with the SYCL compiler, or else the system's."""
    gcc = Path(sycl_compiler()).with_name("x86_64-conda-linux-gnu-g++")
    return gcc if gcc.exists() else "g++"


def cmake(*arguments):
    environment = {**os.environ, "PATH": f"{Path(sys.prefix, 'bin')}:{os.environ['PATH']}"}
    command = ["cmake", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)


def run_command(*arguments, env=None, cwd=None, timeout=300):
    """Run Python with these arguments on this checkout. A None in `env` removes that variable."""
    variables = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={name: str(value) for name, value in variables.items() if value is not None},
        cwd=cwd or ROOT,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    # Intel's driver prints this on a processor that is newer than itself, whatever its settings.
    result.stderr = result.stderr.replace("SYCL CPU RT Warning: Unknown host CPU.\n", "")
    return result


def run_script(source, **options):
    return run_command("-c", textwrap.dedent(source), **options)


def output_of(source, **options):
    """What a script prints. It must succeed."""
    result = run_script(source, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
