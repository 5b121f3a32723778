"""What a compiled graph can know of the memory that it runs on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch

from pyneedle._core import capture as native
from pyneedle.capture.footprint import Footprint, temporary_bytes
from pyneedle.torch_backend.segment import Recorded


def _is_weight(tensor: torch.Tensor) -> bool:
    """Dynamo marks the tensors that it reaches through a module."""
    return isinstance(tensor, torch.nn.Parameter) or hasattr(tensor, "_dynamo_static_input_type")


def _storages(tensors: Iterable[torch.Tensor]) -> dict[int, int]:
    storages = (tensor.untyped_storage() for tensor in tensors)
    return {storage.data_ptr(): storage.nbytes() for storage in storages}


def of_segment(recorded: Recorded, inputs: Sequence[torch.Tensor], plan: native.Plan) -> Footprint:
    """Its gradients are those that it makes. PyTorch may add them to others that it has."""
    call, weights = recorded.call, _storages(filter(_is_weight, inputs))
    results = call.call.results()
    first = recorded.output_count - len(recorded.reached)
    gradients = sum(results[call.output_id(at)] for at in range(first, recorded.output_count))
    return Footprint(
        weight_bytes=sum(weights.values()),
        state_bytes=None,
        argument_bytes=sum(size for key, size in _storages(inputs).items() if key not in weights),
        gradient_bytes=gradients,
        arena_bytes=temporary_bytes(plan.facts, sum(results.values())),
        result_bytes=sum(results.values()) - gradients,
        gradient_bytes_in_arena=0,
    )
