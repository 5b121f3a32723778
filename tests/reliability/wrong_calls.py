"""Calls the extension and the ops with seeded, mostly wrong arguments: wrong_calls.py SEED CALLS.

Any exception is fine, but for the DeviceError of a damaged guard. A crash ends the process, and
the last line on standard error names the call.
"""

import contextlib
import faulthandler
import functools
import inspect
import random
import re
import sys
import warnings
from unittest import mock

import numpy as np
from capture_support import MODELS, Trainer, batch, mlp

import pyneedle as ndl
from pyneedle import _core

DTYPES = [np.dtype(name) for name in ("bool", "uint8", "int32", "int64", "float64")]
DTYPES += [np.dtype("float32")] * 6
EXTREMES = (-(2**63), -(2**31) - 1, -9, 9, 2**31, 2**32 + 1, 2**62, 2**63 - 1)


class Arguments:
    """Within one call, sizes and dtypes tend to agree, so that many get past the first check."""

    def __init__(self, generator):
        self.random = generator
        self.rank, self.extent = generator.choice((0, 1, 2, 2, 3, 4, 4)), generator.randint(1, 4)
        self.usual_dtype = generator.choice(DTYPES)

    def sometimes(self, share):
        return self.random.random() < share

    def integer(self):
        return self.random.choice(EXTREMES if self.sometimes(0.12) else (-1, 0, 0, 1, 1, 1, 2, 3))

    def number(self):
        return self.random.choice((0.0, 0.1, 0.5, 1.0, -1.0, 1e300, np.nan, np.inf))

    def integers(self):
        count = self.rank if self.sometimes(0.6) else self.random.choice((0, 1, 2, 2, 2, 4, 9))
        if self.sometimes(0.25):
            return self.random.sample(range(count), count)
        return [self.extent if self.sometimes(0.4) else self.integer() for _ in range(count)]

    def dtype(self):
        return self.usual_dtype if self.sometimes(0.8) else self.random.choice(DTYPES)

    def array(self):
        rank = self.rank if self.sometimes(0.6) else self.random.randint(0, 4)
        shape = [
            self.extent if self.sometimes(0.9) else self.random.randint(0, 8) for _ in range(rank)
        ]
        values = [self.integer() for _ in range(int(np.prod(shape)))]
        dtype = self.dtype()
        tensor = ndl.Tensor(np.array(values, "int64").reshape(shape).astype(dtype), dtype=dtype)
        if rank and self.sometimes(0.3):
            tensor = self.random.choice((tensor.T, tensor[::-1], tensor[:1].broadcast_to(shape)))
        return tensor._array

    def tensor(self):
        return ndl.autograd.value.wrap(self.array()) if self.sometimes(0.2) else self.leaf()

    def leaf(self):
        tensor = ndl.autograd.value.wrap(self.array())
        tensor.requires_grad = tensor.dtype.kind == "f"
        return tensor

    def near(self, value):
        """Like `value`, but wrong in one way."""
        if isinstance(value, _core.Array):
            shape = [max(n + self.random.choice((-1, 0, 0, 0, 1)), 0) for n in value.shape]
            return self.random.choice(
                (
                    _core.full(value.device, shape, value.dtype, 1),
                    _core.full(value.device, value.shape, self.random.choice(DTYPES), 99),
                    _core.full(value.device, (), value.dtype, 1).broadcast_to(value.shape),
                    value.permute(range(value.ndim)[::-1]),
                    value.reshape((value.size,)),
                    self.array(),
                    None,
                )
            )
        if isinstance(value, list | tuple) and value:
            parts, at = list(value), self.random.randrange(len(value))
            parts[at : at + 1] = [] if self.sometimes(0.2) else [self.near(parts[at])]
            return parts
        if type(value) in (bool, int, float):
            return self.of_type(type(value).__name__)
        if isinstance(value, _core.ConvOptions):
            return _core.ConvOptions(
                *self.three_pairs(), self.near(1) if self.sometimes(0.3) else 1
            )
        if isinstance(value, _core.PoolOptions):
            return _core.PoolOptions(*self.three_pairs(), self.sometimes(0.3))
        return self.array() if value is None else value

    def three_pairs(self):
        return [[self.integer() if self.sometimes(0.3) else 1 for _ in "hw"] for _ in range(3)]

    def of_type(self, annotation):
        if "None" in annotation and self.sometimes(0.3):
            return None
        if re.search(r"(Sequence|list|Iterable)\[[\w.]*(Array|Tensor)", annotation):
            make = self.tensor if "Tensor" in annotation else self.array
            return [make() for _ in range(self.random.randint(0, 3))]
        makers = {
            "Tensor|Operand": self.tensor,
            "NDArray": lambda: np.zeros(self.random.randint(0, 64), self.dtype()),
            "Array": self.array,
            r"\[int|Ints|Shape|Pair": self.integers,
            "Device": ndl.device,
            "dtype|DType": self.dtype,
            "Opcode": lambda: self.random.choice(list(_core.Opcode)),
            "UsmKind": lambda: self.random.choice(list(_core.UsmKind)),
            "bool": lambda: self.sometimes(0.5),
            "int": self.integer,
        }
        matches = (make for pattern, make in makers.items() if re.search(pattern, annotation))
        return next(matches, self.number)()


def native(owner, first=()):
    """Each function with its parameters' types, from the signature in its docstring."""
    for name in sorted(vars(owner)):
        function = getattr(owner, name)
        if type(function).__name__ in ("nb_func", "nb_method") and not name.startswith("_"):
            parameters = function.__doc__.split("\n")[0].partition("(")[2].rpartition(") ->")[0]
            yield name, function, [*first, *re.split(r"(?:^|, )\w+: ", parameters)[1:]]


def public_ops():
    for name, function in inspect.getmembers(ndl.ops, inspect.isfunction):
        parameters = inspect.signature(function).parameters.values()
        yield name, function, [str(p.annotation) for p in parameters if p.kind < p.VAR_POSITIONAL]


def sound_calls():
    """The calls that training steps make, which random arguments would hardly ever match."""
    calls, originals = {}, {name: function for name, function, _ in native(_core)}

    def noting(name):
        def call(*arguments, **options):
            calls.setdefault(name, []).append(
                functools.partial(originals[name], *arguments, **options)
            )
            return originals[name](*arguments, **options)

        return call

    with mock.patch.multiple(
        _core, **{name: noting(name) for name, _, types in native(_core) if types}
    ):
        for make_model, make_batch in (*MODELS.values(), (mlp, batch)):
            for make_optimizer in (ndl.optim.Adam, ndl.optim.SGD):
                Trainer(None, make_model, make_optimizer).step(*make_batch(0))
        x, weight = (
            ndl.ones(2, 16, 16, 16, requires_grad=True),
            ndl.ones(3, 3, 16, 16, requires_grad=True),
        )
        for y in (ndl.conv2d(x, weight), ndl.conv2d(x, weight, stride=2), ndl.avg_pool2d(x, 2)):
            y.softmax(1).max().backward()
    return calls


def spoil(call, source):
    arguments = list(call.args)
    for _ in range(source.random.choice((1, 1, 2))):
        at = source.random.randrange(len(arguments))
        arguments[at] = source.near(arguments[at])
    return functools.partial(call.func, *arguments, **call.keywords)


def main(seed, count):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    targets = [*native(_core), *native(_core.Array, ["Array"]), *public_ops()]
    sound, ran = sound_calls(), set()
    for number in range(count):
        source = Arguments(random.Random(f"{seed} {number}"))
        if number % 2:
            name, function, types = source.random.choice(targets)
            call = functools.partial(function, *map(source.of_type, types))
        else:
            name = source.random.choice(sorted(sound))
            try:
                call = spoil(source.random.choice(sound[name]), source)
            except (ValueError, TypeError):  # an option was refused as it was made
                continue
        shown = [(a.shape, a.strides, a.dtype) if hasattr(a, "strides") else a for a in call.args]
        print(number, name, shown, file=sys.stderr, flush=True)
        try:
            with ndl.memory.limit(64 << 20):
                result = call()
                if isinstance(result, ndl.Tensor) and result.requires_grad and result.size < 10**5:
                    result.backward()
            ran.add(name)
        except ndl.DeviceError:
            raise
        except Exception:
            pass
        with contextlib.suppress(IndexError):
            ndl.device().synchronize()
    print(*sorted(ran))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
