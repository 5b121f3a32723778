"""Layers, with needle's names, weight layouts and initial values."""

import typing as _typing

from pyneedle.nn.activations import *
from pyneedle.nn.attention import *
from pyneedle.nn.containers import *
from pyneedle.nn.conv import *
from pyneedle.nn.embedding import *
from pyneedle.nn.linear import *
from pyneedle.nn.loss import *
from pyneedle.nn.module import *
from pyneedle.nn.norm import *
from pyneedle.nn.pooling import *
from pyneedle.nn.recurrent import *
from pyneedle.nn.skipping import skip_init as skip_init
from pyneedle.nn.transformer import *
from pyneedle.nn.upsampling import *

if not _typing.TYPE_CHECKING:
    # Without the inner modules, which a star import would put over the user's `loss` or `norm`.
    __all__ = [name for name, value in vars().items() if isinstance(value, type)]
    __all__.append("skip_init")
