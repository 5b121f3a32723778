"""ReLU's smooth relatives."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pyneedle.ops.formula import Formula, FormulaOp

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["gelu", "silu"]

# (1 + tanh(u)) / 2 is sigmoid(2u), and these are the coefficients of 2u.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _normal_cdf(f: Any, x: Any) -> Any:
    return 0.5 + 0.5 * f.erf(x * math.sqrt(0.5))


def _normal_density(f: Any, x: Any) -> Any:
    return f.exp(x * x * -0.5) / math.sqrt(2 * math.pi)


def _tanh_gelu_slope(f: Any, grad: Any, x: Any) -> Any:
    cubic = x * x * _CUBIC
    gate = f.sigmoid(x * (cubic + _LINEAR))
    return grad * gate * (1 + (1 - gate) * x * (3 * cubic + _LINEAR))


def _silu_slope(f: Any, grad: Any, x: Any) -> Any:
    gate = f.sigmoid(x)
    return grad * gate * (1 + (1 - gate) * x)


class GELU(FormulaOp):
    value = Formula(lambda f, x: x * _normal_cdf(f, x))
    slopes = (Formula(lambda f, grad, x: grad * (_normal_cdf(f, x) + x * _normal_density(f, x))),)


class TanhGELU(FormulaOp):
    value = Formula(lambda f, x: x * f.sigmoid(x * (x * x * _CUBIC + _LINEAR)))
    slopes = (Formula(_tanh_gelu_slope),)


class SiLU(FormulaOp):
    value = Formula(lambda f, x: x * f.sigmoid(x))
    slopes = (Formula(_silu_slope),)


def check_approximation(approximate: str) -> str:
    if approximate not in ("none", "tanh"):
        raise ValueError(f'GELU\'s approximate must be "none" or "tanh", not {approximate!r}')
    return approximate


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return TanhGELU()(x) if check_approximation(approximate) == "tanh" else GELU()(x)


def silu(x: Tensor) -> Tensor:
    return SiLU()(x)
