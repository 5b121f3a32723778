"""The hook that ends a backward pass by averaging one model's gradients over the ranks."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterable

from pyneedle import _core
from pyneedle._core import Array, Device
from pyneedle.autograd import engine
from pyneedle.autograd.sweep import earlier_gradient
from pyneedle.autograd.value import wrap
from pyneedle.distributed.agreement import FRESH, NONE, STALE, Offer, agree
from pyneedle.distributed.bucket import Bucket
from pyneedle.nn.module import Module
from pyneedle.runtime.dtypes import DType, computed_in
from pyneedle.runtime.unrecorded import unrecorded
from pyneedle.tensor import Tensor

_numbers = itertools.count(1)


def _is_dense(array: Array) -> bool:
    return array.permute(array.order).is_contiguous


def _flat(array: Array) -> Array:
    return array.permute(array.order).reshape((array.size,))


def _copy_or_zeros(parameter: Tensor, gradient: Tensor | None) -> Tensor:
    """In the parameter's memory order, which is the order in which the ranks exchange it."""
    array = parameter._array.empty_like(parameter.dtype)
    array.assign(0 if gradient is None else gradient._array)
    return wrap(array)


class Averager:
    def __init__(self, module: Module, bucket_bytes: int) -> None:
        self._module, self._bucket_bytes = module, bucket_bytes
        self._number = next(_numbers)
        self._activity = f"averaging the gradients of model {self._number}"
        self._buckets: dict[tuple[Device, DType], Bucket] = {}
        self._fit_buckets(module.parameters())

    @property
    def is_on(self) -> bool:
        return self in engine.gradient_hooks

    def switch(self, on: bool) -> None:
        # Averagers run in order of creation, however each rank has switched them.
        hooks = [hook for hook in engine.gradient_hooks if hook is not self] + [self] * on
        engine.gradient_hooks = tuple(sorted(hooks, key=lambda hook: getattr(hook, "_number", 0)))

    def close(self) -> None:
        """A static step's key may outlive the model, and must not hold its memory."""
        self.switch(False)
        self._module, self._buckets = Module(), {}

    def _fit_buckets(self, parameters: Iterable[Tensor]) -> None:
        """One for each device and dtype, also after `Module.to`."""
        totals = Counter[tuple[Device, DType]]()
        for parameter in parameters:
            totals[parameter.device, parameter.dtype] += parameter.size
        buckets = {}
        for (device, dtype), total in totals.items():
            summed_in = computed_in(dtype)  # MPI has no 16-bit sums, and they would round often
            capacity = max(min(total, self._bucket_bytes // summed_in.itemsize), 1)
            bucket = self._buckets.get((device, dtype))
            if bucket is None or bucket.capacity != capacity:
                bucket = unrecorded(functools.partial(Bucket, device, summed_in, capacity))
            buckets[device, dtype] = bucket
        self._buckets = buckets

    def _agree(self, offers: list[Offer]) -> list[int]:
        if not _core.capture.is_recording():
            return agree(self._activity, offers, is_replay=False)
        # Ranks need not record at the same time, so a recording assumes and each replay checks.
        activity = self._activity

        def check() -> None:
            agree(activity, offers, is_replay=True)

        next(iter(self._buckets.values())).run_on_host(check)
        return [offer.gradient for offer in offers]

    def __call__(
        self, fresh: dict[Tensor, Tensor], accumulate: bool | None, is_graph: bool
    ) -> None:
        named = self._module.named_parameters()
        if not any(parameter in fresh for _, parameter in named):
            return
        self._fit_buckets(parameter for _, parameter in named)
        groups, offers = list(self._buckets), []
        for name, parameter in named:
            array = parameter._array
            if parameter in fresh or earlier_gradient(parameter, accumulate) is not None:
                kind = FRESH
            else:
                kind = NONE if parameter.grad is None else STALE
            index = groups.index((array.device, array.dtype))
            form = f"{array.dtype.char}{array.shape} in axis order {array.order}, bucket {index}"
            offers.append(Offer(name, form, kind))

        averages: dict[Tensor, Tensor] = {}
        for (_, parameter), offer, best in zip(named, offers, self._agree(offers), strict=True):
            if parameter in fresh and not is_graph and _is_dense(fresh[parameter]._array):
                averages[parameter] = fresh[parameter]
            elif best != NONE:
                own = fresh.get(parameter, parameter.grad) if offer.gradient == best else None
                averages[parameter] = _copy_or_zeros(parameter, own)
        for group, bucket in self._buckets.items():
            members = [grad for p, grad in averages.items() if (p.device, p.dtype) == group]
            bucket.average(self._activity, [_flat(grad._array) for grad in members])

        for leaf, average in averages.items():
            own = fresh.get(leaf)
            if is_graph and own is not None and own.requires_grad:
                # The average's value with this rank's graph. The next backward averages that.
                average = average + (own - own.detach())
            fresh[leaf] = average
