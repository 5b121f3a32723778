"""Seeded damage to a checkpoint and a trace. The datasets' readers have theirs in tests/files."""

import copy
import json
import random
import struct

import numpy as np
from stored_support import STORED, small_run

import pyneedle as ndl

CASES = 1500
STRANGERS = (None, True, -1, 0, 7, 2**31, 2**63, 2**70, 0.5, "", "x", [], [0], [[]], {}, {"a": 1})


def damaged(tree, generator):
    """With one part replaced or removed. A string that holds JSON is opened too."""
    if isinstance(tree, str) and tree.startswith(("{", "[")) and generator.random() < 0.95:
        return json.dumps(damaged(json.loads(tree), generator))
    if not tree or not isinstance(tree, dict | list) or generator.random() < 0.05:
        return generator.choice(STRANGERS)
    tree = copy.copy(tree)
    keys = list(tree) if isinstance(tree, dict) else range(len(tree))
    key = "__metadata__" if "__metadata__" in keys and generator.random() < 0.7 else None
    key = key or generator.choice(keys)
    if generator.random() < 0.08:
        del tree[key]
    else:
        tree[key] = damaged(tree[key], generator)
    return tree


def test_a_damaged_trace_is_refused_or_can_be_shown(tmp_path):
    sound, path, refused = json.loads((STORED / "trace-1.json").read_text()), tmp_path / "t", 0
    for seed in range(CASES):
        path.write_text(json.dumps(damaged(sound, random.Random(seed))))
        try:
            trace = ndl.memory.load_trace(path)
        except ValueError as error:
            assert str(path) in str(error)
            refused += 1
            continue
        assert trace.summary() and len(trace.leaks()) <= len(trace.allocations())
        trace.export_chrome(tmp_path / "chrome")
        trace.export_torch(tmp_path / "torch")
    assert CASES / 2 < refused < CASES


def test_a_damaged_checkpoint_is_refused_and_changes_nothing(tmp_path):
    contents, path, refused = (STORED / "checkpoint-1.safetensors").read_bytes(), tmp_path / "c", 0
    (length,) = struct.unpack_from("<Q", contents)
    sound, run = json.loads(contents[8 : 8 + length]), small_run()
    weight = run["model"].parameters()[0]
    for seed in range(CASES):
        header = json.dumps(damaged(sound, random.Random(seed))).encode()
        path.write_bytes(struct.pack("<Q", len(header)) + header + contents[8 + length :])
        weight.data.fill_(seed)
        try:
            ndl.load_checkpoint(path, **run)
        except ValueError as error:
            assert str(path) in str(error) and np.all(weight.numpy() == seed)
            refused += 1
    assert CASES / 2 < refused < CASES
