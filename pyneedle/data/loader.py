"""Batches on a device."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pyneedle.backend import DeviceLike
from pyneedle.data.dataset import Dataset
from pyneedle.runtime import trees
from pyneedle.runtime.dtypes import holds_floats
from pyneedle.runtime.habits import habits
from pyneedle.tensor import Tensor

Positions = NDArray[np.int64]
Collate = Callable[[list[Any]], Any]


def _fetch(dataset: Dataset, positions: Positions) -> Any:
    """A sequence of columns; or one array, if an item is no tuple."""
    indexer = next(cls for cls in type(dataset).__mro__ if "__getitem__" in vars(cls))
    if vars(indexer).get("indexes_batches"):
        return dataset[positions]
    items: list[Any] = [dataset[position] for position in positions.tolist()]
    if not isinstance(items[0], tuple | list):
        return np.stack(items)
    return [np.stack(column) for column in zip(*items, strict=True)]


@dataclass(eq=False)
class _Pass:
    """Where one loop over a loader stands."""

    number: int
    batches: list[Positions]
    done: int = 0
    iterator: weakref.ref[_Iterator] | None = None

    @property
    def is_held(self) -> bool:
        return self.iterator is not None and self.iterator() is not None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "iterator": None}

    def left(self) -> Positions:
        return np.concatenate([np.empty(0, np.int64), *self.batches[self.done :]])


class _Iterator(Iterator[Any]):
    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader
        self.follow(loader._start())

    def follow(self, current: _Pass) -> None:
        self._pass, self._loads, current.iterator = current, self._loader._loads, weakref.ref(self)

    def __next__(self) -> Any:
        loader = self._loader
        if self._loads != loader._loads:  # it was made before a state was loaded
            self.follow(loader._resume() or _Pass(-1, []))
        return loader._advance(self._pass)


class DataLoader:
    """Yields a tuple of Tensors for each batch. Each `iter()` is a pass of its own, shuffled anew.

    Floats become float32, unless `dtype` names another. With `collate_fn`, a batch is instead what
    that makes of a list of items, and `device` and `dtype` apply to the Tensors in it.
    """

    collate_fn: Collate | None = None

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1,
        shuffle: bool = False,
        device: DeviceLike = None,
        drop_last: bool = False,
        *,
        dtype: DTypeLike | None = None,
        collate_fn: Collate | None = None,
    ) -> None:
        if not (collate_fn is None or callable(collate_fn)):
            raise TypeError(f"collate_fn must be a function, not {type(collate_fn).__name__}")
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, but is {batch_size}")
        self.dataset, self.batch_size, self.shuffle = dataset, batch_size, shuffle
        self.device, self.drop_last, self.dtype = device, drop_last, dtype
        self.collate_fn = collate_fn
        self.ordering = self._batches(np.arange(len(dataset)))
        self._ordered_for = self._settings()
        self._latest = _Pass(-1, self.ordering)
        self._unfinished: list[_Pass] = []
        self._restored: list[_Pass] = []
        self._starts = self._loads = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_resumes" in state:  # a pickle of version 0.1, which had one pass
            self.dtype, self._ordered_for, self._starts, self._loads = None, (), 0, 0
            self._latest = _Pass(-1, self.ordering, vars(self).pop("_next"))
            self._restored = [self._latest] if vars(self).pop("_resumes") else []
            self._unfinished = [self._latest] if vars(self).pop("_in_pass") else []

    def _settings(self) -> tuple[object, ...]:
        return len(self.dataset), self.batch_size, self.drop_last, self.shuffle

    def _batches(self, positions: Positions) -> list[Positions]:
        size = self.batch_size
        starts = range(0, min(len(self) * size, len(positions)), size)
        return [positions[start : start + size] for start in starts]

    def _shuffled(self) -> Positions:
        return np.random.permutation(len(self.dataset))

    def _select(self, batch: Positions) -> Positions:
        """The positions of a batch that this process loads."""
        return batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def _track(self, current: _Pass) -> _Pass:
        self._unfinished = [*(other for other in self._unfinished if other.is_held), current]
        self._latest = current
        return current

    def _resume(self) -> _Pass | None:
        return self._track(self._restored.pop(0)) if self._restored else None

    def _start(self) -> _Pass:
        self._starts += 1
        if (restored := self._resume()) is not None:
            return restored
        if self.shuffle or self._ordered_for != self._settings():
            order = self._shuffled() if self.shuffle else np.arange(len(self.dataset))
            self.ordering, self._ordered_for = self._batches(order), self._settings()
        return self._track(_Pass(self._starts, self.ordering))

    def _advance(self, current: _Pass) -> Any:
        if current.done >= len(current.batches):
            self._unfinished = [p for p in self._unfinished if p.is_held and p is not current]
            raise StopIteration
        batch = self._load(self._select(current.batches[current.done]))
        current.done += 1
        return batch

    def _load(self, positions: Positions) -> Any:
        if self.collate_fn is not None:
            return self._placed(self.collate_fn([self.dataset[at] for at in positions.tolist()]))
        columns = _fetch(self.dataset, positions)
        is_one = isinstance(columns, np.ndarray)
        return self._upload(columns) if is_one else tuple(map(self._upload, columns))

    def _placed(self, batch: Any) -> Any:
        if self.device is None and self.dtype is None:
            return batch
        form, leaves = trees.flatten(batch, lambda value: isinstance(value, Tensor))
        for at, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor):
                leaves[at] = leaf.to(
                    self.device, dtype=self.dtype if leaf.is_floating_point() else None
                )
        return trees.rebuild(form, leaves)

    def _upload(self, column: Any) -> Tensor:
        is_float = self.dtype is not None and holds_floats(np.asarray(column).dtype)
        return Tensor(
            column, self.device, self.dtype if is_float else None, habits.batches_need_grad
        )

    def __iter__(self) -> Iterator[Any]:
        if not habits.loader_is_iterator:
            return _Iterator(self)
        self._start()
        return self

    def __next__(self) -> Any:
        """needle's way: the next batch of the pass that began last."""
        return self._advance(self._resume() or self._latest)

    def end_pass(self) -> None:
        """Say that a loop which was left early is over, so that a restored run starts a new one."""
        self._unfinished, self._restored, self._latest = [], [], _Pass(-1, [])

    def state_dict(self) -> dict[str, Any]:
        """What is left of each pass under way, or else of one that was left early."""
        held = [each for each in self._unfinished if each.is_held]
        passes = [*held, *self._restored] or self._unfinished[:1]
        left = [each.left() for each in passes]
        return {
            "sizes": [len(self.dataset), self.batch_size],
            "positions": left[0] if left else None,
            "other_positions": left[1:],
            "numbers": [each.number for each in passes],
        }

    def _checked(self, left: Any) -> Positions:
        left = left.numpy() if isinstance(left, Tensor) else np.asarray(left)
        count = len(self.dataset)
        is_list = left.ndim == 1 and (left.dtype.kind in "iu" or not left.size)
        if not is_list or len(left) > count or ((left < 0) | (left >= count)).any():
            raise ValueError(f"the state's positions are no list of the {count} items")
        positions: Positions = left.astype(np.int64)
        return positions

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loops, or the iterators that there are, finish the state's passes."""
        sizes = [len(self.dataset), self.batch_size]
        if state.get("sizes") != sizes or "positions" not in state:
            raise ValueError(
                f"the loader's items and batch size are {sizes}, but the state's "
                f"{state.get('sizes')}"
            )
        # Version 0.1 saved one pass, with no number.
        first, others = state["positions"], state.get("other_positions", [])
        numbers = state.get("numbers", [] if first is None else [-1])
        lists = [] if first is None or not isinstance(others, list) else [first, *others]
        if not isinstance(numbers, list) or [type(n) for n in numbers] != [int] * len(lists):
            raise ValueError("the state's passes and their numbers do not match")
        pairs = zip(numbers, lists, strict=True)
        restored = [_Pass(number, self._batches(self._checked(left))) for number, left in pairs]

        iterators = {p.number: p.iterator() for p in self._unfinished if p.iterator is not None}
        self._unfinished, self._restored, self._loads = [], [], self._loads + 1
        for each in restored:
            # One that the program made in the same way, such as for a look at a first batch.
            if (iterator := iterators.get(each.number)) is None:
                self._restored.append(each)
            else:
                iterator.follow(self._track(each))
