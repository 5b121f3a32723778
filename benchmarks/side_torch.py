"""The cases on PyTorch, with its best ordinary settings."""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from numpy.typing import NDArray

from benchmarks.cases import (
    ACTIVATION_SHARE,
    CHECKPOINTED,
    CHUNKED,
    COMPILED,
    COMPILED_GRAPHED,
    GRAPHED,
    PARTITIONED,
    STEPS,
    Adam,
    Conv,
    Matmul,
    Memory,
    Run,
    Values,
    Way,
    Weights,
)
from benchmarks.op_cases import OpCase
from benchmarks.ops_torch import Torch
from benchmarks.torch_models import MODELS, with_checkpoints

_COMPILING = {COMPILED, PARTITIONED, COMPILED_GRAPHED}
_GRAPHING = {GRAPHED, COMPILED_GRAPHED}

# Not PyTorch's default device, which would slow every call down.
_device = torch.device("cpu")


def start(name: str) -> str:
    global _device
    _device = torch.device(name)
    if _device.type == "cpu":
        return f"PyTorch {torch.__version__} on {torch.get_num_threads()} threads"
    torch.cuda.set_device(_device)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    return f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}, TF32 off"


def _tensor(values: NDArray[Any]) -> torch.Tensor:
    return torch.tensor(values, device=_device)


def _operands(case: Matmul | Conv) -> list[torch.Tensor]:
    return [_tensor(values).to(getattr(torch, case.precision)) for values in case.stored()]


def _matmul(case: Matmul) -> Run:
    a, b = _operands(case)
    a = a.T if case.transposed == "a" else a
    b = b.T if case.transposed == "b" else b
    return lambda: [a @ b]


def _conv(case: Conv) -> Run:
    x, weight, grad = _operands(case)
    x, grad = x.permute(0, 3, 1, 2).requires_grad_(), grad.permute(0, 3, 1, 2)
    weight = weight.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    weight.requires_grad_()

    def run() -> list[torch.Tensor]:
        y = torch.conv2d(x, weight, stride=case.stride, padding=1)
        for_x, for_weight = torch.autograd.grad(y, (x, weight), grad)
        return [y.permute(0, 2, 3, 1), for_x.permute(0, 2, 3, 1), for_weight.permute(2, 3, 1, 0)]

    return run


def _adam(case: Adam) -> Run:
    parameters = []
    for values, gradient in case.stored():
        parameters.append(_tensor(values).requires_grad_())
        parameters[-1].grad = _tensor(gradient)
    optimizer = torch.optim.Adam(parameters, lr=0.001, fused=True)

    def run() -> list[torch.Tensor]:
        optimizer.step()
        return parameters[-1:]

    return run


def prepare(case: Matmul | Conv | Adam | OpCase) -> Run:
    if isinstance(case, OpCase):
        return Torch(_device).prepare(case)
    if isinstance(case, Matmul):
        return _matmul(case)
    return _conv(case) if isinstance(case, Conv) else _adam(case)


class _Graphed:
    """A whole step as one CUDA graph. The first call warms up, and the second records."""

    def __init__(self, update: Callable[[], torch.Tensor]) -> None:
        self._update = update
        self.forget()

    def forget(self) -> None:
        self._is_warm = False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> torch.Tensor:
        if not self._is_warm:
            self._is_warm = True
            return self._update()
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._loss = self._update()
        self._graph.replay()
        return self._loss


class Training:
    def __init__(self, name: str, precision: str) -> None:
        with _device:
            self.model = MODELS[name]()
        functions = torch.nn.functional
        self.loss = functions.mse_loss if STEPS[name].is_regression else functions.cross_entropy
        self.x, self.y = map(_tensor, STEPS[name].stored())
        self.dtype = getattr(torch, precision)
        if self.dtype == torch.float64:
            self.model.double()
            self.x = self.x.double() if self.x.is_floating_point() else self.x
        if self.x.ndim == 4:
            self.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            self.x = self.x.contiguous(memory_format=torch.channels_last)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), lr=0.001, fused=True, capturable=_device.type == "cuda"
        )
        self.runners: dict[Way, Callable[[], float]] = {}
        self._graphs: list[_Graphed] = []

    def restart(self, weights: Weights) -> None:
        self.model.load_state_dict({key: torch.tensor(values) for key, values in weights.items()})
        self.optimizer.state.clear()
        self._forget_graphs()

    def _forget_graphs(self) -> None:
        for graph in self._graphs:
            graph.forget()

    def weights(self) -> Weights:
        return {name: read(tensor) for name, tensor in self.model.state_dict().items()}

    def _autocast(self) -> AbstractContextManager[Any]:
        return (
            torch.autocast(_device.type, self.dtype) if self.dtype.itemsize == 2 else nullcontext()
        )

    def logits(self) -> Any:
        with torch.no_grad(), self._autocast():
            return self.model(self.x)

    def runner(self, way: Way) -> Callable[[], float]:
        model: Any = with_checkpoints(self.model) if way in (CHECKPOINTED, CHUNKED) else self.model

        def loss(x: torch.Tensor, y: torch.Tensor) -> Any:
            return model.chunked_loss(x, y) if way == CHUNKED else self.loss(model(x), y)

        forward: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = loss
        if way in (COMPILED, PARTITIONED):
            torch.compiler.reset()  # or it would take each model for a new shape of the last
            share = ACTIVATION_SHARE if way == PARTITIONED else 1
            importlib.import_module("torch._functorch.config").activation_memory_budget = share  # type: ignore[attr-defined]
        if way in _COMPILING:
            forward = torch.compile(loss)
            self._update(forward)
        update: Callable[[], torch.Tensor] = functools.partial(self._update, forward)
        if way in _GRAPHING:
            self._graphs.append(update := _Graphed(update))
        self.runners[way] = lambda: update().item()
        return self.runners[way]

    def _update(
        self, forward: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        with self._autocast():
            loss = forward(self.x, self.y)
        torch.autograd.backward(loss)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def set_dropout(self, on: bool) -> None:
        for module in self.model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.train(on)
        self._forget_graphs()


def settle(training: Training, way: Way) -> None:
    if way in _COMPILING | _GRAPHING:
        training.runners[way]()  # compiles or warms up again, with dropout on


def step_memory(training: Training, way: Way) -> Memory:
    step = training.runners[way]
    if _device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        peak = torch.cuda.max_memory_allocated()
        return Memory(peak - before, torch.cuda.max_memory_reserved(), peak)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return Memory(max(itertools.accumulate(event.nbytes() for event in events)), None)


def wait() -> None:
    if _device.type == "cuda":
        torch.cuda.synchronize()


def read(tensor: torch.Tensor) -> Values:
    is_narrow = tensor.dtype in (torch.bfloat16, torch.float16)
    return (tensor.float() if is_narrow else tensor).detach().cpu().numpy()
