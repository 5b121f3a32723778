"""pyneedle's own objects under needle's module paths. Importing this turns on course mode."""

# isort: off
import builtins as _builtins
import typing as _typing

from pyneedle import *
from pyneedle import set_course_mode as set_course_mode

# These replace pyneedle's names of the same spelling.
import needle.autograd as autograd  # type: ignore[no-redef]  # noqa: F401
from needle import _devices, _paths, backend_numpy as backend_numpy
from needle.autograd import Op as Op, Value as Value
from needle.backend_selection import *  # type: ignore[assignment]
from pyneedle import ndarray as backend_ndarray  # noqa: F401

if not _typing.TYPE_CHECKING:
    # A star import must hide no more of Python than needle's does.
    _left_out = {"random", *vars(_builtins)}
    __all__ = [name for name in dir() if not name.startswith("_") and name not in _left_out]

_paths.install()
_devices.install()
set_course_mode(True)
