"""DataParallel: one copy of a model on each rank, kept equal."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, Literal, NoReturn

from pyneedle.distributed import world
from pyneedle.distributed.averaging import Averager
from pyneedle.nn.module import Module, Parameter
from pyneedle.serialization.marks import is_late
from pyneedle.tensor import Tensor

BUCKET_BYTES = 4 << 20


class DataParallel(Module):
    """Gives every rank the weights of rank 0. For as long as it lives, each `backward()` that
    reaches the model ends by averaging its gradients over the ranks, `bucket_bytes` at a time.

    Parameters and state dicts keep the model's own names. The model is `.module`.
    """

    def __init__(self, module: Module, bucket_bytes: int = BUCKET_BYTES) -> None:
        if not isinstance(module, Module):
            raise TypeError(f"DataParallel needs a Module, not {type(module).__name__}")
        if not isinstance(bucket_bytes, int) or bucket_bytes < 8:
            raise ValueError(f"bucket_bytes must be a whole number from 8, not {bucket_bytes!r}")
        self.module, self.bucket_bytes, self.training = module, bucket_bytes, module.training
        self._averager: Averager | None = None
        if world.size() > 1:
            world.current().require_same("buckets", [f"bucket_bytes={bucket_bytes}"])
            self.broadcast_state()
            self._averager = Averager(module, bucket_bytes)
            self._averager.switch(True)
            weakref.finalize(self, self._averager.close)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def broadcast_state(self) -> None:
        """Give every rank the state dict of rank 0, such as its running statistics."""
        ranks = world.current()
        # What a module made as it ran, such as its last output, belongs to the rank's own batch.
        state = {name: t for name, t in self.module.state_dict().items() if not is_late(t)}
        ranks.require_same("models", [f"{name}: {t.dtype}{t.shape}" for name, t in state.items()])
        sent = {name: tensor.numpy() for name, tensor in state.items()} if ranks.rank == 0 else {}
        received = ranks.broadcast("broadcasting a model", sent)
        if ranks.rank != 0:
            self.module.load_state_dict(received, "needle")

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients stay local. The next `backward()` outside averages their sum."""
        averager = self._averager
        if averager is None or not averager.is_on:
            yield
            return
        try:
            averager.switch(False)
            yield
        finally:
            averager.switch(True)

    @property
    def _saved_as(self) -> Module:
        return self.module

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        return self.module.named_parameters()

    def state_dict(self, layout: Literal["needle", "torch"] = "needle") -> dict[str, Tensor]:
        return self.module.state_dict(layout)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.load_state_dict(*args, **kwargs)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a copy of a DataParallel would average nothing: copy its .module")
