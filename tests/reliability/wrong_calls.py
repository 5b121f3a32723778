"""Calls the extension and the ops with seeded, mostly wrong arguments: wrong_calls.py SEED CALLS.

Any exception is fine, but for a damaged guard. A crash ends the process, and the last line on
standard error names the call.
"""

import contextlib
import faulthandler
import inspect
import random
import re
import sys
import warnings

import numpy as np

import pyneedle as ndl
from pyneedle import _core

DTYPES = [np.dtype(name) for name in ("bool", "uint8", "int32", "int64", "float64")]
DTYPES += [np.dtype("float32")] * 6
EXTREMES = (-(2**63), -(2**31) - 1, -9, 9, 2**31, 2**32 + 1, 2**62, 2**63 - 1)
SKIPPED = {"drain_devices", "set_winograd"}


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
        shape = [self.extent if self.sometimes(0.9) else self.random.randint(0, 8) for _ in range(rank)]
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
    for name in sorted(vars(owner).keys() - SKIPPED):
        function = getattr(owner, name)
        if type(function).__name__ in ("nb_func", "nb_method") and not name.startswith("_"):
            parameters = function.__doc__.split("\n")[0].partition("(")[2].rpartition(") ->")[0]
            yield name, function, [*first, *re.split(r"(?:^|, )\w+: ", parameters)[1:]]


def public_ops():
    for name, function in inspect.getmembers(ndl.ops, inspect.isfunction):
        parameters = inspect.signature(function).parameters.values()
        yield name, function, [str(p.annotation) for p in parameters if p.kind < p.VAR_POSITIONAL]


def main(seed, calls):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    targets = [*native(_core), *native(_core.Array, ["Array"]), *public_ops()]
    accepted = 0
    for number in range(calls):
        name, function, types = targets[number % len(targets)]
        source = Arguments(random.Random(f"{seed} {number}"))
        arguments = [source.of_type(annotation) for annotation in types]
        shown = [(a.shape, a.strides, a.dtype.name) if hasattr(a, "strides") else a for a in arguments]
        print(number, name, shown, file=sys.stderr, flush=True)
        try:
            with ndl.memory.limit(64 << 20):
                result = function(*arguments)
                if isinstance(result, ndl.Tensor) and result.requires_grad and result.size < 10**5:
                    result.backward()
            accepted += 1
        except Exception as error:
            if "wrote past" in str(error) or "wrote before" in str(error):
                raise
        with contextlib.suppress(IndexError):
            ndl.device().synchronize()
    print(len(targets), accepted)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
