"""Products written in index notation."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from pyneedle.autograd import autocasting
from pyneedle.autograd.value import require_tensors
from pyneedle.ops.casts import widened
from pyneedle.runtime.dtypes import is_narrow

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["einsum"]

# An index is a letter. The axes of an ellipsis get digits, which count from its end.
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class _Factor(NamedTuple):
    """A tensor with a different index for each axis, none of which has length one."""

    tensor: Tensor
    indices: str

    def summed_down_to(self, kept: Collection[str]) -> _Factor:
        axes = [axis for axis, index in enumerate(self.indices) if index not in kept]
        if not axes:
            return self
        return _Factor(self.tensor.sum(axes), _among(self.indices, kept))

    def grouped(self, groups: Sequence[str]) -> Tensor:
        """With one axis for each group of indices. A group that it lacks has length one."""
        lengths = dict(zip(self.indices, self.tensor.shape, strict=True))
        order = [self.indices.index(index) for index in _among("".join(groups), lengths)]
        shape = [math.prod(lengths.get(index, 1) for index in group) for group in groups]
        return self.tensor.permute(order).reshape(shape)


def _among(indices: str, chosen: Collection[str]) -> str:
    return "".join(index for index in indices if index in chosen)


def _ellipsis(rank: int) -> str:
    return "".join(map(str, range(rank)))[::-1]


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The indices of each operand, and of the result."""
    left, arrow, right = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if not all(_TERM.fullmatch(term) for term in (*terms, right)):
        raise ValueError(f"each term of {equation!r} must be letters, with at most one ellipsis")
    if len(terms) != len(ranks):
        raise ValueError(f"{equation!r} names {len(terms)} operands, but {len(ranks)} were given")
    inputs, widest = [], 0
    for at, (term, rank) in enumerate(zip(terms, ranks, strict=True)):
        spare = rank - len(term.replace("...", ""))
        if spare < 0 or (spare > 0 and "..." not in term):
            raise ValueError(f"the term {term!r} does not fit operand {at}, which has {rank} axes")
        inputs.append(term.replace("...", _ellipsis(spare)))
        widest = max(widest, spare)
    counts = Counter("".join(inputs))
    if not arrow:
        right = "..." + "".join(sorted(i for i in counts if counts[i] == 1 and i.isalpha()))
    output = right.replace("...", _ellipsis(widest))
    for index in output:
        if output.count(index) > 1 or index not in counts:
            raise ValueError(
                f"the result of {equation!r} has {index!r} twice, or no operand has it"
            )
    return inputs, output


def _index_lengths(inputs: Sequence[str], tensors: Sequence[Tensor]) -> dict[str, int]:
    """Between operands, a length of one broadcasts."""
    lengths: dict[str, int] = {}
    for indices, tensor in zip(inputs, tensors, strict=True):
        for index, length in zip(indices, tensor.shape, strict=True):
            known = lengths.get(index, 1)
            broadcasts = 1 in (known, length) or known == length
            if not broadcasts or length != tensor.shape[indices.index(index)]:
                name = repr(index) if index.isalpha() else "an axis of the ellipsis"
                shapes = ", ".join(str(tensor.shape) for tensor in tensors)
                raise ValueError(f"einsum's shapes {shapes} give {name} different lengths")
            lengths[index] = known if length == 1 else length
    return lengths


def _as_factor(tensor: Tensor, indices: str) -> _Factor:
    indices = "".join(index for index, n in zip(indices, tensor.shape, strict=True) if n != 1)
    tensor = tensor.squeeze()
    for index in indices:
        if (first := indices.find(index)) != (last := indices.rfind(index)):
            tensor = tensor.diagonal(0, first, last)
            indices = indices[:first] + indices[first + 1 : last] + indices[last + 1 :] + index
    return _Factor(tensor, indices)


def _contract(a: _Factor, b: _Factor, kept: set[str], lengths: Mapping[str, int]) -> _Factor:
    """The product of two factors, summed over the indices that are not kept."""
    a, b = a.summed_down_to({*kept, *b.indices}), b.summed_down_to({*kept, *a.indices})
    shared = _among(a.indices, b.indices)
    batch, depth = _among(shared, kept), _among(shared, set(shared) - kept)
    rows, columns = (_among(each.indices, set(each.indices) - set(shared)) for each in (a, b))
    indices = batch + rows + columns
    if not depth:
        return _Factor(a.grouped(indices) * b.grouped(indices), indices)
    if batch and not rows and not columns:  # a batch of dot products
        terms = widened(a.grouped(shared)) * b.grouped(shared)
        sums = _Factor(terms, shared).summed_down_to(batch).tensor
        # Only a plain sum widens integers.
        dtype = a.tensor.dtype if a.tensor.dtype is b.tensor.dtype else terms.dtype
        return _Factor(sums.astype(autocasting.dtype_for("matmul", sums) or dtype), batch)
    product = a.grouped([*batch, rows, depth]) @ b.grouped([*batch, depth, columns])
    return _Factor(product.reshape([lengths[index] for index in indices]), indices)


def _contract_cheapest(factors: list[_Factor], output: str, lengths: Mapping[str, int]) -> None:
    """Replace the pair of factors that takes the fewest multiplications with its product."""

    def cost(pair: tuple[int, int]) -> int:
        return math.prod(
            lengths[index] for index in {i for at in pair for i in factors[at].indices}
        )

    first, second = min(itertools.combinations(range(len(factors)), 2), key=cost)
    b, a = factors.pop(second), factors.pop(first)
    kept = set(output).union(*(factor.indices for factor in factors))
    factors.insert(first, _contract(a, b, kept, lengths))


def _takes_steps(factors: Sequence[_Factor], output: str) -> bool:
    """Whether some sum or product is not the last, and so must not be rounded to 16 bits."""
    if len(factors) != 2:
        return len(factors) > 2
    return not set(output).issuperset(set(factors[0].indices) ^ set(factors[1].indices))


def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """As PyTorch's: `einsum("bij,bjk->bik", a, b)`. The operands may also come in one list."""
    if not isinstance(equation, str):
        raise TypeError(f"einsum's equation must be a string, not {type(equation).__name__}")
    is_listed = len(operands) == 1 and isinstance(operands[0], list | tuple)
    tensors = cast("Sequence[Tensor]", operands[0] if is_listed else operands)
    require_tensors("einsum", *tensors)
    inputs, output = _parse(equation, [tensor.ndim for tensor in tensors])
    lengths = _index_lengths(inputs, tensors)
    factors = list(map(_as_factor, tensors, inputs))
    dtype, first = autocasting.dtype_for("einsum", *tensors), tensors[0].dtype
    are_narrow = is_narrow(first) and all(tensor.dtype is first for tensor in tensors)
    if (
        are_narrow
        and _takes_steps(factors, output)
        and not autocasting.dtype_for("matmul", *tensors)
    ):
        factors, dtype = [_Factor(widened(tensor), indices) for tensor, indices in factors], first
    while len(factors) > 1:
        _contract_cheapest(factors, output, lengths)
    result = factors[0].summed_down_to(output).grouped(output)
    return result if dtype is None else result.astype(dtype)
