"""Building a model whose weights are about to be loaded."""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from pyneedle._core import Array, capture
from pyneedle.autograd import scopes
from pyneedle.nn.module import Module
from pyneedle.nn.state import required_tensors
from pyneedle.runtime import deferred

_Parameters = ParamSpec("_Parameters")
_Model = TypeVar("_Model", bound=Module)


def _weights(model: Module) -> list[Array]:
    if not isinstance(model, Module):
        raise TypeError(f"skip_init must build a Module, but got a {type(model).__name__}")
    return [tensor._array for tensor in required_tensors(model)]


def skip_init(
    module_cls: Callable[_Parameters, _Model],
    /,
    *args: _Parameters.args,
    **kwargs: _Parameters.kwargs,
) -> _Model:
    """`module_cls(*args, **kwargs)`, whose weights have no memory and no values yet.

    `load_state_dict` gives them both, and using one before that raises. A weight that a load with
    `strict=False` does not find gets its initial value then. `module_cls` may be any function that
    returns a Module.
    """
    if capture.is_recording():  # it is a part of a larger model, or of a captured step
        return module_cls(*args, **kwargs)
    return deferred.build(lambda: module_cls(*args, **kwargs), _weights, bool(scopes.active))
