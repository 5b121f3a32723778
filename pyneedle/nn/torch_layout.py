"""How PyTorch names and shapes the weights of the layers that needle lays out differently."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pyneedle._core import Array
from pyneedle.autograd.value import wrap
from pyneedle.tensor import Tensor

# By layer and attribute: which of our axes each of PyTorch's is. Layers go by their names here,
# because they all import the module that imports this one.
_AXES = {
    ("Linear", "weight"): (1, 0),
    ("Conv2d", "weight"): (3, 2, 0, 1),
    ("ConvTranspose2d", "weight"): (3, 2, 0, 1),
    **{(cell, name): (1, 0) for cell in ("RNNCell", "LSTMCell") for name in ("W_ih", "W_hh")},
}
_STACKED_CELL = re.compile(r"(?:rnn|lstm)_cells\.(\d+)\.(\w+)$")


def _layer_names(module: object) -> set[str]:
    return {cls.__name__ for cls in type(module).__mro__ if cls.__module__.startswith("pyneedle.")}


def _torch_view(array: Array, layers: set[str], attribute: str) -> Array:
    if "Linear" in layers and attribute == "bias":
        return array.reshape((array.size,))
    axes = next((_AXES[layer, attribute] for layer in layers if (layer, attribute) in _AXES), None)
    return array if axes is None else array.permute(axes)


def _stacked_name(path: str, stack: object) -> str:
    """`lstm_cells.3.bias_ih` is `bias_ih_l3`, or with two directions `bias_ih_l1_reverse`."""

    def name(cell: re.Match[str]) -> str:
        layer, is_reverse = divmod(int(cell[1]), 2 if getattr(stack, "bidirectional", False) else 1)
        return f"{cell[2]}_l{layer}{'_reverse' * is_reverse}"

    return _STACKED_CELL.sub(name, path)


def as_torch(path: str, tensor: Tensor, owners: Sequence[object]) -> tuple[str, Tensor]:
    """PyTorch's key for a tensor, and a view of it in PyTorch's shape.

    `owners` are the modules around the tensor, from the outermost to the innermost.
    """
    layers, attribute = _layer_names(owners[-1]), path.rpartition(".")[2]
    if layers & {"RNNCell", "LSTMCell"}:
        path = re.sub(r"W_(ih|hh)$", r"weight_\1", path)
        if len(owners) > 1 and _layer_names(owners[-2]) & {"RNN", "LSTM"}:
            path = _stacked_name(path, owners[-2])
    return path, wrap(_torch_view(tensor._array, layers, attribute))


def is_torch_only(key: str) -> bool:
    return str(key).rpartition(".")[2] == "num_batches_tracked"
