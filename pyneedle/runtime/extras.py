"""Optional packages, imported at first use."""

from __future__ import annotations

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """The module, or an ImportError that names the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module}, which could not be imported ({error}). It comes with the "
            f'extra "{extra}": run `pip install ".[{extra}]"` in a checkout of pyneedle.',
            name=module,
        ) from error
