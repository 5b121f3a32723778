"""A layer's settings as text, found from its constructor's signature."""

from __future__ import annotations

import inspect

from pyneedle.tensor import Tensor


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)


def describe_arguments(module: object) -> str:
    """The arguments that the module keeps under their own names, and that are not defaults."""
    shown = []
    for name, argument in inspect.signature(type(module).__init__).parameters.items():
        if name not in vars(module) or name in ("device", "dtype"):
            continue
        value = vars(module)[name]
        if isinstance(argument.default, bool) and (value is None or isinstance(value, Tensor)):
            value = value is not None  # `bias=True` became the bias itself
        is_default = _is_plain(value) and _is_plain(argument.default) and value == argument.default
        if _is_plain(value) and not is_default and argument.kind is not argument.VAR_POSITIONAL:
            shown.append(f"{name}={value!r}")
    return ", ".join(shown)
