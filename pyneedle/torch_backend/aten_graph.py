"""Turns Dynamo's graph of Python calls into one of ATen ops.

It is traced before dispatch, so linear, conv, the norms, attention and cross-entropy stay whole.
Autograd and autocast have not happened yet either: each node notes the modes that it ran in.
"""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.exc import TorchDynamoException
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree as pytree

from pyneedle.torch_backend import nodes
from pyneedle.torch_backend.decompositions import Decompositions
from pyneedle.torch_backend.nodes import Context, Modes
from pyneedle.torch_backend.places import Place, place_of

_MODE_CHANGES = (
    torch._C._set_grad_enabled,
    torch.amp.autocast_mode._enter_autocast,
    torch.amp.autocast_mode._exit_autocast,
)
# They choose among PyTorch's kernels, or count calls.
_HINTS = ("_sdpa_kernel", "_backend_from_string", "_log_api_usage_once", "_warn")
_PLAIN_MODULES = ("torch", "_operator", "operator", "math", "builtins", "einops")
# These change the autograd graph or the dispatcher's state, which no ATen op shows.
_STATEFUL = ("torch._functorch", "torch._C._functorch", "torch.autograd", "torch._dynamo")
_STATEFUL_NAMES = ("requires_grad_", "retain_grad", "register_hook", "backward", "setattr", "set_")
_GET_DATA = torch._C._autograd._get_data_attr  # type: ignore[attr-defined]
_TRACED = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


class Untraceable(Exception):
    """The whole graph has to stay with PyTorch."""

    def __init__(self, what: str, place: Place) -> None:
        super().__init__(what)
        self.place = place


@dataclasses.dataclass(frozen=True)
class AtenGraph:
    module: fx.GraphModule
    modes: Modes
    """Those in which it is called."""
    ends_with_grad: bool
    attributes: Sequence[torch.Tensor]
    """Its last arguments: the tensors that Dynamo keeps on its graph, such as an optimiser's."""

    @property
    def outputs(self) -> Any:
        return self.module.graph.output_node().args[0]


def _module_name(target: object) -> str:
    owner = getattr(target, "__objclass__", target)
    return str(getattr(owner, "__module__", None) or "")


def _is_plain(target: object) -> bool:
    """Whether ATen ops tell all that it does. A custom function's gradient, for one, is lost."""
    if isinstance(target, torch._ops.HigherOrderOperator) or target is _GET_DATA:
        return False
    return _module_name(target).partition(".")[0] in _PLAIN_MODULES


class _Tracing:
    """Runs Dynamo's graph under `make_fx`."""

    tracer: Any

    def __init__(self, caller: Place, attributes: dict[fx.Node, torch.Tensor]) -> None:
        self.context, self.attributes = Context(Modes.now(), caller), attributes

    def run(self, module: fx.GraphModule, *args: Any) -> Any:
        mode = proxy_tensor.get_proxy_mode()
        assert mode is not None
        self.tracer = mode.tracer
        create_node = self.tracer.create_node

        def create_with_context(*details: Any, **named: Any) -> Any:
            node = create_node(*details, **named)
            node.meta["context"] = dataclasses.replace(self.context, modes=Modes.now())
            return node

        self.tracer.create_node = create_with_context
        with mode.enable_decompositions(Decompositions()):
            outputs = self.call(module, args)
        self.ends_with_grad = torch.is_grad_enabled()
        return outputs

    def call(self, module: fx.GraphModule, args: Sequence[Any]) -> Any:
        outer, interpreter = self.context, fx.Interpreter(module, garbage_collect_values=False)
        interpreter.args_iter = iter(args)
        for node in module.graph.nodes:
            self.context = dataclasses.replace(outer, place=place_of(node, outer.place))
            interpreter.env[node] = result = self.visit(node, interpreter)
            expected = node.meta.get("example_value")
            if isinstance(expected, torch.Tensor) and result.dtype != expected.dtype:
                raise Untraceable("tracing it again gives another dtype", self.context.place)
        self.context = outer
        return result

    def visit(self, node: fx.Node, interpreter: fx.Interpreter) -> Any:
        if node in self.attributes:
            return self.attributes[node]
        if not node.op.startswith("call_"):
            return interpreter.run_node(node)
        if node.target in _MODE_CHANGES:
            with torch._C.DisableTorchFunction():  # or the tracer would only note the call
                return interpreter.run_node(node)
        name = nodes.name_of(node)
        if name in _HINTS:
            return None
        args, kwargs = interpreter.fetch_args_kwargs_from_env(node)
        if name == "tag_activation_checkpoint":
            self.context = dataclasses.replace(self.context, checkpoint=node)
            return self.call(args[0], args[1:])
        if name in _STATEFUL_NAMES or _module_name(node.target).startswith(_STATEFUL):
            raise Untraceable(f"it calls {name}", self.context.place)
        if node.op == "call_module":
            return self.call_opaque(name, interpreter.fetch_attr(str(node.target)), args, kwargs)
        if callable(node.target) and not _is_plain(node.target):
            return self.call_opaque(name, node.target, args, kwargs)
        before = len(self.tracer.graph.nodes)
        result = interpreter.run_node(node)
        has_value = any(
            isinstance(leaf, (*_TRACED, int, float)) for leaf in pytree.tree_leaves(result)
        )
        is_check = name.startswith(("_check", "_assert"))
        if not (has_value or is_check or node.users) and len(self.tracer.graph.nodes) == before:
            raise Untraceable(f"it calls {name} for an effect", self.context.place)
        return result

    def call_opaque(self, name: str, target: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Adds one node, which PyTorch will run as it stands."""
        leaves, form = pytree.tree_flatten((args, kwargs))
        traced = [at for at, leaf in enumerate(leaves) if isinstance(leaf, _TRACED)]
        fixed = [None if at in traced else leaf for at, leaf in enumerate(leaves)]

        def opaque(*values: Any) -> Any:
            given = dict(zip(traced, values, strict=True))
            filled = [given.get(at, leaf) for at, leaf in enumerate(fixed)]
            positional, named = pytree.tree_unflatten(filled, form)
            return target(*positional, **named)

        opaque.__name__ = name
        values = [leaves[at] for at in traced]
        with proxy_tensor.disable_proxy_modes_tracing():
            result = opaque(*values)
        proxies = tuple(map(self.tracer.unwrap_proxy, values))
        proxy = self.tracer.create_proxy("call_function", opaque, proxies, {})
        proxy.node.meta["is_opaque"] = True
        return proxy_tensor.track_tensor_tree(result, proxy, constant=None, tracer=self.tracer)


def _is_ordinary(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter, FakeTensor)
    return (
        is_plain
        and not tensor.is_nested
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


@contextlib.contextmanager
def _restoring(modes: Modes) -> Iterator[None]:
    """A graph may end, or fail, inside a block that it has entered."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.set_grad_enabled(modes.grad_enabled))
        for kind in torch._C._autocast_supported_devices():
            stack.callback(torch.set_autocast_enabled, kind, torch.is_autocast_enabled(kind))
            stack.callback(torch.set_autocast_dtype, kind, torch.get_autocast_dtype(kind))
        stack.callback(torch.clear_autocast_cache)  # it would hold fake tensors
        yield


def _tensor_attributes(module: fx.GraphModule) -> dict[fx.Node, torch.Tensor]:
    found = {
        node: operator.attrgetter(str(node.target))(module)
        for node in module.graph.nodes
        if node.op == "get_attr"
    }
    return {node: value for node, value in found.items() if isinstance(value, torch.Tensor)}


def trace(module: fx.GraphModule, examples: Sequence[Any], caller: Place) -> AtenGraph:
    attributes = _tensor_attributes(module)
    for example in (*examples, *attributes.values()):
        if isinstance(example, torch.Tensor) and not _is_ordinary(example):
            raise Untraceable(f"a tensor of the type {type(example).__name__}", caller)
    mode = detect_fake_mode(examples) or FakeTensorMode()
    fakes = [
        mode.from_tensor(each) if type(each) in (torch.Tensor, torch.nn.Parameter) else each
        for each in examples
    ]
    run = _Tracing(
        caller, {node: mode.from_tensor(x, static_shapes=True) for node, x in attributes.items()}
    )
    modes = run.context.modes
    try:
        with (
            mode,
            mock.patch.object(mode, "allow_non_fake_inputs", True),
            enable_python_dispatcher(),
            _restoring(modes),
        ):
            make = proxy_tensor.make_fx(lambda *args: run.run(module, *args), pre_dispatch=True)
            traced = make(*fakes, *run.attributes.values())
    except (Untraceable, TorchDynamoException):
        raise
    except Exception as error:  # Dynamo has run the graph on these tensors, so PyTorch can
        why = str(error).strip().partition("\n")[0]
        raise Untraceable(f"make_fx cannot trace it: {why}", run.context.place) from error
    if any(isinstance(each, FakeTensor) for each in _tensor_attributes(traced).values()):
        raise Untraceable("it makes a tensor by no op that can be traced", caller)
    for node in reversed(traced.graph.nodes):
        if node.target in _MODE_CHANGES:
            traced.graph.erase_node(node)
    return AtenGraph(traced, modes, run.ends_with_grad, list(attributes.values()))
