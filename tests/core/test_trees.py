"""The walker over nested containers."""

import collections
import dataclasses
import types
import weakref

import pytest

import pyneedle as ndl
from pyneedle.capture.trees import tensors_in
from pyneedle.runtime import trees

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    first: object
    second: object


@dataclasses.dataclass
class Record:
    first: object
    second: object


def never(_value):
    return False


@pytest.mark.parametrize(
    "make",
    [
        lambda a, b: (a, b),
        lambda a, b: [[a], (), {"b": (b,)}],
        lambda a, b: collections.OrderedDict(z=a, y=b),
        lambda a, b: collections.defaultdict(list, z=a, y=b),
        lambda a, b: types.SimpleNamespace(first=a, second=b),
        Pair,
        Slotted,
        Record,
    ],
)
def test_a_form_takes_other_leaves_and_keeps_none(make):
    leaf = {1}
    form, leaves = trees.flatten(make(leaf, 2), never)
    assert leaves == list(trees.leaves(make(leaf, 2), never)) == [{1}, 2]
    rebuilt = trees.rebuild(form, "ab")
    assert (type(rebuilt), repr(rebuilt)) == (type(make("a", "b")), repr(make("a", "b")))
    assert {form} == {trees.flatten(rebuilt, never)[0]}
    alive = weakref.ref(leaf)
    del leaf, leaves
    assert alive() is None


def test_forms_differ_by_class_keys_and_nesting():
    values = [1, (1, 2), [1, 2], Pair(1, 2), ((1,), 2), {0: 1, 1: 2}, {1: 2, 0: 1}, Record(1, 2)]
    assert len({trees.flatten(value, never)[0] for value in values}) == len(values)


def test_a_leaf_is_not_opened():
    value = [Record(1, 2), Record]
    assert trees.flatten(value, lambda each: isinstance(each, Record))[1] == value


def test_a_cycle_is_cut_by_a_walk_and_refused_by_a_copy():
    a, b = ndl.ones(1), ndl.ones(1)
    ring = [a, object(), Record(ndl.make_tuple(b, a), None)]
    ring[2].second = ring
    ring.append(ring)
    assert list(map(id, tensors_in(ring))) == [id(a), id(b)]
    with pytest.raises(ValueError, match="holds itself"):
        trees.flatten(ring, never)
    with pytest.raises(ValueError, match="holds itself"):
        trees.fold(ring, lambda leaf, _: leaf)


def test_a_walk_has_no_limit_of_depth():
    value = 7
    for _ in range(2000):
        value = [value]
    assert list(trees.leaves(value, never)) == [7]


def test_the_orders_of_a_walk():
    value = {"a": ["shared"], "b": "shared"}
    value["a"].append(value)

    def paths(**how):
        return [path for path, _ in trees.walk(value, trees.items, **how)]

    assert paths() == [(), ("a",), ("a", 0)]
    assert paths(once=False) == [(), ("a",), ("a", 0), ("b",)]
    assert paths(by_level=True) == paths(deepest=1) == [(), ("a",), ("b",)]
