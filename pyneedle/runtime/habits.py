"""needle's habits: everything that course mode changes, as one table of switches.

With a switch off, a call that is spelled as in PyTorch gives PyTorch's result or an error.
"""

from __future__ import annotations

import dataclasses

from pyneedle import _core


@dataclasses.dataclass(slots=True)
class Habits:
    identity_equality: bool = False
    """`==` and `!=` ask whether two tensors are the same object."""
    always_true: bool = False
    """A tensor is true whatever it holds, so that `if self.bias:` tests for None."""
    overwritten_gradients: bool = False
    """`backward` replaces `.grad`, and does not add to it."""
    kept_graphs: bool = False
    """The graph keeps every input and outlives `backward`, whose gradients are differentiable."""
    rebound_storage: bool = False
    """Optimisers and `+=` give a tensor new memory, so an earlier `detach()` keeps its values."""
    numpy_dtypes: bool = False
    """float64 data stays float64 on a CPU, and dtypes promote as in NumPy."""
    numpy_dropout: bool = False
    """Dropout draws its mask from NumPy's global generator."""
    float_ids: bool = False
    """`get_batch` gives float32."""
    batches_need_grad: bool = False
    """A loader's tensors have `requires_grad`."""
    loader_is_iterator: bool = False
    """`iter(loader)` starts the loader over, and returns the loader itself."""
    dampened_momentum: bool = False
    """SGD's momentum is a moving average of the gradients."""
    high_default_rate: bool = False
    """The rate of SGD and Adam defaults to 0.01."""
    biased_running_variance: bool = False
    """Batch norm keeps the biased variance, and trains on a single value a channel."""
    unchecked_parameters: bool = False
    """Any tensor may replace a Parameter, and an optimiser takes any list of tensors."""
    needle_arguments: bool = False
    """An argument that PyTorch would read in another way has needle's meaning."""
    needle_devices: bool = False
    """A device prints as `cpu()` or `cuda()`, and has the methods of needle's."""


habits = Habits()


def course_mode() -> bool:
    return all(dataclasses.astuple(habits))


def set_course_mode(enabled: bool) -> None:
    """Turn all of needle's habits on or off, for the whole process."""
    for switch in dataclasses.fields(habits):
        setattr(habits, switch.name, bool(enabled))
    _core.use_numpy_promotion(habits.numpy_dtypes)
