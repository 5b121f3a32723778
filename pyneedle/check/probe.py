"""Makes a family's inputs, compares its results with references, and keeps the score."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from pyneedle.backend import Device
from pyneedle.check.reference import Differentiated, Values
from pyneedle.tensor import Tensor

# For bfloat16, two units in the last place of the largest value.
TOLERANCE = {"float32": 2e-5, "float64": 1e-11, "bfloat16": 2**-6}


def relative_error(actual: Values, expected: Values) -> float:
    """The largest difference, over the largest expected value. A stray NaN is an infinite error."""
    finite = np.isfinite(expected)
    if actual.shape != expected.shape or not np.isfinite(actual[finite]).all():
        return math.inf
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    scale = np.abs(expected[finite]).max(initial=0) or 1
    return float(np.abs(actual[finite] - expected[finite]).max(initial=0) / scale)


class Probe:
    """One family's run, on one device and in one float type."""

    def __init__(self, device: Device, dtype: str) -> None:
        self.device, self.dtype = device, dtype
        self.checks = 0
        self.errors: list[float] = []
        self.failures: list[str] = []
        self._generator = np.random.default_rng(0)
        self._case = ""

    def randn(self, *shape: int, scale: float = 1, mean: float = 0) -> Values:
        """Values in float64 that the probe's type holds exactly."""
        return self.rounded(self._generator.normal(mean, scale, shape))

    def rounded(self, values: ArrayLike) -> Values:
        return np.asarray(values).astype(self.dtype).astype("float64")

    def integers(self, bound: int, *shape: int) -> Values:
        return self._generator.integers(bound, size=shape)

    def tensor(self, values: Values, requires_grad: bool = False) -> Tensor:
        dtype = self.dtype if values.dtype.kind == "f" else values.dtype
        return Tensor(np.asarray(values, dtype), self.device, dtype, requires_grad)

    @contextlib.contextmanager
    def case(self, name: str) -> Iterator[None]:
        """Names the checks inside. An exception fails this case, and the next still runs."""
        outer, self._case = self._case, name
        try:
            yield
            self.device.synchronize()
        except Exception as error:
            self.require(False, f"raised {type(error).__name__}: {error}")
        finally:
            self._case = outer

    def require(self, holds: object, complaint: str) -> None:
        self.checks += 1
        if not holds:
            self.failures.append(f"{self.dtype}, {self._case}: {complaint}")

    def compare(self, what: str, result: Tensor | None, reference: ArrayLike) -> None:
        """Floats must be within the tolerance, and other types equal."""
        expected = np.asarray(reference)
        if result is None:
            self.require(False, f"{what} is missing")
        elif result.shape != expected.shape:
            self.require(False, f"{what} has shape {result.shape}, not {expected.shape}")
        elif expected.dtype.kind != "f":
            self.require(np.array_equal(result.numpy(), expected), f"{what} is wrong")
        elif result.dtype != self.dtype:
            self.require(False, f"{what} is {result.dtype}")
        else:
            error = relative_error(result.numpy().astype("float64"), expected)
            allowed = TOLERANCE[self.dtype]
            self.errors.append(error)
            self.require(error <= allowed, f"{what} is off by {error:.1e}; {allowed} is allowed")

    def differentiate(
        self,
        name: str,
        op: Callable[..., Tensor],
        reference: Callable[..., Differentiated],
        *inputs: Values,
        relu: bool = False,
        **options: object,
    ) -> None:
        """Compare an op's value, and its gradient for each float input. Both sides get `options`.

        `relu` asks the op for its fused ReLU, and applies one to the reference.
        """
        fused = {"relu": True} if relu else {}
        settings = [f"{key}={value}" for key, value in {**options, **fused}.items()]
        with self.case(" ".join([name, *(str(values.shape) for values in inputs), *settings])):
            expected, pullback = reference(*inputs, **options)
            grad = passed = self.randn(*np.shape(expected))
            if relu:
                # Rounding decides the side of a value next to zero, so it gets no gradient.
                grad = grad * (np.abs(expected) > 1e-3)
                expected, passed = np.maximum(expected, 0), grad * (expected > 0)
            tensors = [self.tensor(values, values.dtype.kind == "f") for values in inputs]
            result = op(*tensors, **options, **fused)
            self.compare("the value", result, expected)
            result.backward(self.tensor(grad))
            leaves = [tensor for tensor in tensors if tensor.requires_grad]
            for index, (leaf, gradient) in enumerate(zip(leaves, pullback(passed), strict=True)):
                self.compare(f"the gradient of input {index}", leaf.grad, gradient)
