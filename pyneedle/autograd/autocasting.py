"""`autocast`: the blocks in which it is on, and the dtype that it gives each op."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import DTypeLike

from pyneedle.autograd import modes
from pyneedle.runtime.dtypes import FLOAT32, DType, as_dtype, is_narrow, names_dtype

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Rule(enum.Enum):
    FOLLOW = enum.auto()
    """The op follows its operands, as does every op that the table leaves out."""
    LOWER = enum.auto()
    """It runs in the block's 16-bit dtype."""
    WIDEN = enum.auto()
    """It gives float32."""
    PROMOTE = enum.auto()
    """It takes operands of different dtypes, and gives the widest."""
    REFUSE = enum.auto()


FOLLOW, LOWER, WIDEN, PROMOTE, REFUSE = Rule

_KINDS = ("cpu", "gpu")

RULES: Mapping[str, tuple[Rule, Rule]] = {
    "attention": (LOWER, LOWER),
    "conv": (LOWER, LOWER),
    "linear": (LOWER, LOWER),
    "lstm": (LOWER, LOWER),
    "matmul": (LOWER, LOWER),
    "einsum": (FOLLOW, LOWER),
    "lstm_cell": (FOLLOW, LOWER),
    "binary_cross_entropy": (WIDEN, REFUSE),
    "binary_cross_entropy_with_logits": (WIDEN, WIDEN),
    "cross_entropy": (WIDEN, WIDEN),
    "l1_loss": (WIDEN, WIDEN),
    "mse_loss": (WIDEN, WIDEN),
    "reflect_pad": (WIDEN, FOLLOW),
    "replicate_pad": (WIDEN, FOLLOW),
    "cumsum": (FOLLOW, WIDEN),
    "exp": (FOLLOW, WIDEN),
    "group_norm": (FOLLOW, WIDEN),
    "interpolate": (FOLLOW, WIDEN),
    "layer_norm": (FOLLOW, WIDEN),
    "log": (FOLLOW, WIDEN),
    "log1p": (FOLLOW, WIDEN),
    "log_softmax": (FOLLOW, WIDEN),
    "logsumexp": (FOLLOW, WIDEN),
    "norm": (FOLLOW, WIDEN),
    "pow": (FOLLOW, WIDEN),
    "rms_norm": (FOLLOW, WIDEN),
    "rsqrt": (FOLLOW, WIDEN),
    "softmax": (FOLLOW, WIDEN),
    "sum": (FOLLOW, WIDEN),
    "scatter_add": (FOLLOW, PROMOTE),
}
"""PyTorch's lists: each op's rule on a CPU, and on a GPU."""

_DEVICE_TYPES = {"cpu": "cpu", "gpu": "gpu", "cuda": "gpu", "xpu": "gpu"}
_USUAL_DTYPES = {"cpu": as_dtype("bfloat16"), "gpu": as_dtype("float16")}


def _kind_named(device_type: object) -> str:
    if not isinstance(device_type, str) or device_type not in _DEVICE_TYPES:
        kinds = ", ".join(map(repr, _DEVICE_TYPES))
        raise ValueError(f"autocast's kinds of device are {kinds}, and not {device_type!r}")
    return _DEVICE_TYPES[device_type]


def kind_of(tensor: Tensor) -> str:
    return "cpu" if tensor.device.kind == "cpu" else "gpu"


def dtype_for(op: str, *operands: Tensor) -> DType | None:
    """The dtype that autocast gives this op, or None if it leaves the op alone, as it does one
    with an operand of float64 or of integers."""
    if not modes.thread.autocast:
        return None
    dtypes = {getattr(getattr(operand, "_array", None), "dtype", None) for operand in operands}
    if not all(each is FLOAT32 or (each is not None and is_narrow(each)) for each in dtypes):
        return None
    kind = kind_of(operands[0])
    if (narrow := modes.thread.autocast.get(kind)) is None:
        return None
    rule = RULES[op][_KINDS.index(kind)]
    if rule is REFUSE:
        raise RuntimeError(
            f"{op} is unsafe under autocast on a GPU, since its gradient may overflow 16 bits: use "
            f"{op}_with_logits, or call it inside autocast(enabled=False)"
        )
    if rule is WIDEN or (rule is PROMOTE and len(dtypes) > 1):
        return FLOAT32
    return narrow if rule is LOWER else None


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """For an op that is made of others, and has chosen their dtypes itself."""
    before, modes.thread.autocast = modes.thread.autocast, {}
    try:
        yield
    finally:
        modes.thread.autocast = before


def is_autocast_enabled(device_type: str) -> bool:
    return _kind_named(device_type) in modes.thread.autocast


def get_autocast_dtype(device_type: str) -> DType:
    """That of the innermost block for this kind of device, or else PyTorch's default."""
    kind = _kind_named(device_type)
    return modes.thread.autocast_dtypes.get(kind, _USUAL_DTYPES[kind])


class autocast:
    """A block, or a decorator, in which this thread's products run in a 16-bit dtype.

    `autocast("bfloat16")` holds on every device, and PyTorch's `autocast("cpu", dtype=...)` on one
    kind. Parameters and their gradients keep their dtype. Backward runs in the precision of the
    forward pass, wherever it is called. "float32" turns it off, as `enabled=False` does.
    """

    def __init__(
        self,
        device_type: DTypeLike | None = None,
        dtype: DTypeLike | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        """`cache_enabled` changes nothing: no copy of a weight is made that could be cached."""
        if names_dtype(device_type):
            if dtype is not None:
                raise TypeError(f"autocast got two dtypes, {device_type} and {dtype}")
            device_type, dtype = None, device_type
        if not isinstance(enabled, bool):
            raise TypeError(f"autocast's enabled must be True or False, not {enabled!r}")
        if device_type is None and dtype is None and enabled:
            raise TypeError('autocast needs a dtype, such as "bfloat16", or a kind of device')
        self._kinds = _KINDS if device_type is None else (_kind_named(device_type),)
        self._dtype = None if dtype is None else as_dtype(dtype)
        if self._dtype is FLOAT32:
            self._dtype, enabled = None, False
        if self._dtype is not None and not is_narrow(self._dtype):
            raise ValueError(f"autocast takes bfloat16 or float16, not {self._dtype}")
        self._enabled = enabled

    def __enter__(self) -> None:
        thread = modes.thread
        dtypes = {kind: self._dtype or get_autocast_dtype(kind) for kind in self._kinds}
        others = {kind: each for kind, each in thread.autocast.items() if kind not in dtypes}
        thread.before_autocast.append((thread.autocast, thread.autocast_dtypes))
        thread.autocast = others | dtypes if self._enabled else others
        thread.autocast_dtypes = {**thread.autocast_dtypes, **dtypes}

    def __exit__(self, *_exception: object) -> None:
        thread = modes.thread
        thread.autocast, thread.autocast_dtypes = thread.before_autocast.pop()
        thread.casts.clear()

    def __call__(self, function: _Function) -> _Function:
        return modes.running_inside(self, function)
