"""Runs PyTorch's own sample inputs through the back end, and prints the outcome as JSON.

It is a program because importing `op_db` changes PyTorch's global settings. A sample counts if all
of it runs as our kernels or views, and then its values and gradients must be eager PyTorch's.
"""

import argparse
import collections
import functools
import itertools
import json
import warnings

import torch
from torch import fx
from torch.testing._internal.common_dtype import floating_types
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import OpInfo, SampleInput
from torch.utils import _pytree as pytree

import pyneedle as ndl
from pyneedle.torch_backend import backend, lowering, nodes, trial

# Their values are random or unset, so only the shapes and dtypes can agree.
UNREPEATABLE = ("empty", "rand", "dropout", "bernoulli", "normal", "uniform", "multinomial")
# Of the largest value, or of 1. In float64 it is PyTorch's own, which has some float32 constants.
TOLERANCES = {torch.float64: 1e-7, torch.float32: 2e-5, torch.bfloat16: 2**-7}
tried = set()


def extra(name, function, *inputs):
    """For a row that no sample of `op_db` reaches."""
    return OpInfo(
        f"extra.{name}",
        op=function,
        dtypes=floating_types(),
        method_variant=None,
        inplace_variant=None,
        sample_inputs_func=lambda *_, **__: [SampleInput(*inputs)],
    )


FLOATS = torch.linspace(-3, 3, 12).reshape(3, 4).requires_grad_()
EXTRAS = [
    extra("flags", lambda a, b: (a & True, a | False, a ^ True, a ^ b, ~a), FLOATS > 0, FLOATS < 1),
    extra("numbers", lambda x: (x.clamp_max(1), 2**x, torch.where(x > 0, 1.0, 2.0)), FLOATS),
    extra(
        "division", lambda x: torch.ops.aten.div.Scalar_mode(x, 2, rounding_mode="floor"), FLOATS
    ),
    extra("weight_norm", lambda v: torch._weight_norm(v, v[:, :1] * 2), FLOATS),
    extra("fill", lambda x: x.clone().fill_(x[0, 1]), FLOATS),
    extra("one_hot", lambda x: torch.nn.functional.one_hot(x, 5), torch.tensor([[4, 0], [1, 1]])),
    extra("random", lambda x: (torch.rand(2), torch.rand_like(x), torch.randperm(5)), FLOATS),
    extra("bernoulli", lambda p: (torch.bernoulli(p, 0.5), p.clone().bernoulli_(p)), torch.rand(3)),
]


def noting_ops(why_not_ours):
    def ask(node):
        if (reason := why_not_ours(node)) is None:
            op = nodes.op_of(node)
            tried.add(
                op.__name__
                if op.__name__ in lowering.TABLE
                else lowering.functional_form(op).__name__
            )
        return reason

    return ask


def as_graph(function, leaves, form):
    """What Dynamo would make of one call of a function of PyTorch's."""
    positions = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def call(*tensors):
        given = dict(zip(positions, tensors, strict=True))
        args, kwargs = pytree.tree_unflatten(
            [given.get(at, x) for at, x in enumerate(leaves)], form
        )
        result = function(*args, **kwargs)
        # A view alone would leave us nothing to run.
        return tuple(x.clone() for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor))

    call.__module__ = "torch"
    graph = fx.Graph()
    inputs = tuple(graph.placeholder(f"x{at}") for at in positions)
    graph.output(graph.call_function(call, inputs))
    return call, fx.GraphModule({}, graph), [leaves[at] for at in positions]


def copied(tensor, dtype=None):
    """With the same strides, which samples vary on purpose."""
    dtype = dtype if dtype and tensor.is_floating_point() else tensor.dtype
    memory = tensor.new_empty(0).set_(tensor.untyped_storage()).to(dtype, copy=True)
    copy = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return copy.requires_grad_(tensor.requires_grad)


def outcome(function, tensors):
    results = function(*tensors)
    wanted = [x for x in tensors if x.requires_grad]
    roots = [y for y in results if y.requires_grad]
    generator = torch.Generator().manual_seed(0)
    seeds = [torch.randn(y.shape, generator=generator).bfloat16().to(y.dtype) for y in roots]
    found = torch.autograd.grad(roots, wanted, seeds, allow_unused=True) if roots and wanted else ()
    gradients = [
        torch.zeros_like(x) if g is None else g for x, g in zip(wanted, found, strict=False)
    ]
    return [x.detach() for x in (*results, *gradients, *tensors)]


def assert_close(ours, theirs, exact):
    tolerance = TOLERANCES.get(ours.dtype, 0)
    if tolerance and theirs.numel():
        tolerance *= max(theirs.abs().nan_to_num(0, 0).max().item(), 1)
    if torch.allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True):
        return
    # PyTorch's own result may be the one that is off. Ours may then be at most twice as far off.
    assert tolerance, f"{ours} is not {theirs}"
    reference = exact().double()
    is_finite = theirs.isfinite()
    torch.testing.assert_close(ours[~is_finite], theirs[~is_finite], equal_nan=True)
    errors = [(x.double() - reference)[is_finite].norm().item() for x in (ours, theirs)]
    assert errors[0] <= 2 * errors[1], f"the errors are {errors}"


def has_ties(info, sample):
    """Which of equal values comes first is unspecified, unless a sort is stable."""
    is_unstable = ("sort" in info.name or info.name == "topk") and not sample.kwargs.get("stable")
    return is_unstable and sample.input.unique().numel() < sample.input.numel()


def is_unrepeatable(info, sample):
    is_attention_layer = info.name.endswith("multi_head_attention_forward")
    dropout = sample.args[9] if is_attention_layer else sample.kwargs.get("dropout_p")
    return dropout or has_ties(info, sample) or any(word in info.name for word in UNREPEATABLE)


def check(info, function, sample):
    """What became of the sample: "invalid", "left" to PyTorch, "shaped" alike, or "passed"."""
    leaves, form = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    call, graph, tensors = as_graph(function, leaves, form)
    try:
        theirs = outcome(call, list(map(copied, tensors)))
    except Exception:
        return "invalid"  # it is a sample of an error, or has no strided memory to copy
    ours = list(map(copied, tensors))
    compiled = backend(graph, ours, options={"strict": True})
    if compiled == graph.forward or sample.kwargs.get("requires_grad"):
        return "left"
    try:
        found = outcome(compiled, ours)
    except ndl.CaptureError:
        return "left"
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in theirs]
    if is_unrepeatable(info, sample):
        return "shaped"
    exact = functools.cache(lambda: outcome(call, [copied(x, torch.float64) for x in tensors]))
    for at, pair in enumerate(zip(found, theirs, strict=True)):
        assert_close(*pair, lambda at=at: exact()[at])
    return "passed"


def variants(info):
    yield info.op
    if info.inplace_variant:
        yield lambda x, *args, **kwargs: info.inplace_variant(x.clone(), *args, **kwargs)


def samples_of(info, dtype, most):
    if dtype not in info.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    has_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    samples = list(
        info.sample_inputs("cpu", dtype, requires_grad=has_gradient and dtype.is_floating_point)
    )
    return samples[:: -(-len(samples) // most)] if most and samples else samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of entries in op_db; default: all")
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--most", type=int, default=0, help="samples of each entry, evenly spread")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    trial.why_not_ours = noting_ops(trial.why_not_ours)
    counts, failures, rows = collections.defaultdict(collections.Counter), [], set()
    chosen = [x for x in op_db + EXTRAS if not arguments.names or x.full_name in arguments.names]
    for info in chosen:
        for dtype, function in itertools.product(arguments.dtypes, variants(info)):
            for sample in samples_of(info, getattr(torch, dtype), arguments.most):
                tried.clear()
                try:
                    verdict = check(info, function, sample)
                except Exception as error:
                    failures.append(f"{info.full_name} {dtype} {error!r}: {sample.summary()}")
                    continue
                if not info.name.startswith("extra."):
                    counts[verdict][info.full_name] += 1
                rows |= set() if verdict in ("left", "invalid") else tried
    lowered = counts["passed"] + counts["shaped"]
    summary = {
        "entries": len(counts["passed"]),
        "samples": counts["passed"].total(),
        "only_shapes": counts["shaped"].total(),
        "left_of_those_entries": sum(counts["left"][name] for name in lowered),
        "failures": failures,
        "unreached": sorted(lowering.TABLE.keys() - rows),
        "left": {name: counts["left"][name] for name in lowered if counts["left"][name]},
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
