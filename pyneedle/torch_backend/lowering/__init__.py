"""The table of the ATen ops that run as ours. Importing a family of ops fills in its rows."""

from pyneedle.torch_backend.lowering import (  # noqa: F401
    along_axes,
    creation,
    elementwise,
    layers,
    views,
)
from pyneedle.torch_backend.lowering.table import TABLE, find, functional_form, overload_taking

__all__ = ["TABLE", "find", "functional_form", "overload_taking"]
