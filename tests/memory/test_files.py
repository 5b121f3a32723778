"""The trace file, and the formats of other viewers."""

import collections
import json
import pickle

import pytest
from hypothesis import given, strategies as st
from memory_support import MIB, Net, floats, loss_of, train
from stored_support import STORED
from torch.cuda import _memory_viz

import pyneedle as ndl


@pytest.fixture(scope="module")
def recorded():
    """A trace with inherited blocks, released segments, a leak and a failed allocation."""
    model = Net()
    ndl.memory.empty_cache()
    with ndl.memory.trace() as tr:
        train(model, steps=2)
        floats(4 * MIB)
        ndl.memory.empty_cache()
        losses = [loss_of(model) for _ in range(4)]
        with pytest.raises(ndl.OutOfMemoryError):
            ndl.empty(2**50)
    assert len(losses) == 4
    return tr, ndl.memory.stats()


@pytest.fixture(scope="module")
def saved(recorded, tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "run.json"
    recorded[0].save(path)
    return path


def test_a_saved_trace_answers_as_the_original(recorded, saved):
    tr, loaded = recorded[0], ndl.memory.load_trace(saved)
    assert json.loads(saved.read_text())["version"] == 1
    assert len(tr.findings()) == 2
    for question in ("allocations", "at_peak", "leaks", "findings", "summary"):
        assert getattr(loaded, question)() == getattr(tr, question)()


def test_a_stored_trace_is_written_again_byte_for_byte(tmp_path):
    ndl.memory.load_trace(STORED / "trace-1.json").save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (STORED / "trace-1.json").read_bytes().strip()


def test_a_name_that_is_no_valid_unicode_survives_the_file(tmp_path):
    with ndl.memory.trace() as tr:
        model = ndl.nn.Module()
        setattr(model, "a\udcff", ndl.nn.Linear(2, 2))
    tr.save(tmp_path / "odd")
    assert {leak.module for leak in ndl.memory.load_trace(tmp_path / "odd").leaks()} == {"a\udcff"}


@given(st.floats(0, 0.9999))
def test_a_cut_file_is_called_cut(saved, share):
    contents, cut = saved.read_bytes(), saved.with_name("cut.json")
    cut.write_bytes(contents[: int(share * len(contents))])
    with pytest.raises(ValueError, match=r"cut\.json is cut short"):
        ndl.memory.load_trace(cut)


@pytest.mark.parametrize(
    "contents",
    [b"\x89PNG\xff", b"[1]", b'{"traceEvents": []}', pickle.dumps({}), b"[" * 10**5],
    ids=len,
)
def test_a_foreign_file_is_called_foreign(contents, tmp_path):
    (tmp_path / "other").write_bytes(contents)
    with pytest.raises(ValueError, match="other is not a pyneedle trace"):
        ndl.memory.load_trace(tmp_path / "other")


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["version"], 2, "version 2, but this pyneedle reads version 1"),
        (["blocks"], {}, "damaged trace: it lacks 'id'"),
        (["blocks", "bytes"], [1], "column bytes"),
        (["blocks", "site", 0], 10**6, "a site"),
        (["blocks", "died", 0], 10**30, "damaged"),
        (["totals", "events"], 10**15, "count of events"),
        (["totals", "peak_live_bytes"], 1, "the peak"),
        (["sites", 0, "op"], 3, r"`str`, got `int` - at `\$.sites\[0\].op`"),
        (["sites", 0, "stack"], [10**6], "damaged"),
        (["findings", 0, "message"], None, r"got `null` - at `\$.findings\[0\].message`"),
        (["findings", 0, "event"], -1, r">= 0 - at `\$.findings\[0\].event`"),
    ],
)
def test_a_damaged_file_is_refused(saved, tmp_path, path, value, message):
    data = part = json.loads(saved.read_text())
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    (tmp_path / "bad.json").write_text(json.dumps(data))
    with pytest.raises(ValueError, match=message):
        ndl.memory.load_trace(tmp_path / "bad.json")


def test_chrome_trace(recorded, tmp_path):
    tr, stats = recorded
    tr.export_chrome(tmp_path / "chrome.json")
    events = json.loads((tmp_path / "chrome.json").read_text())["traceEvents"]
    counters = [event for event in events if event["name"] == "live bytes"]
    live = [sum(event["args"].values()) for event in counters]
    assert (max(live), live[-1]) == (tr.peak_live_bytes, stats.live_bytes)
    assert [event["ts"] for event in counters] == sorted(event["ts"] for event in counters)
    begins, ends = ({e["id"]: e["ts"] for e in events if e["ph"] == phase} for phase in "be")
    assert len(begins) == len(ends) == len(tr.allocations())
    assert all(begins[block] <= ends[block] for block in begins)


def test_pytorchs_own_tools_read_the_snapshot(recorded, tmp_path):
    tr, stats = recorded
    tr.export_torch(tmp_path / "snapshot.pickle")
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())
    segments = _memory_viz.segsum(snapshot)
    assert f"total_reserved: {_memory_viz.Bytes(stats.reserved_bytes)}" in segments
    assert f"total_allocated: {_memory_viz.Bytes(stats.requested_bytes)}" in segments
    listing = _memory_viz.trace(snapshot)
    assert all(word in listing for word in ("cudaMalloc", "cudaFree", "OutOfMemoryError"))

    folded = _memory_viz.memory(snapshot, format_flamegraph=lambda lines: lines).splitlines()
    assert sum(int(line.rpartition(" ")[2]) for line in folded) == stats.reserved_bytes
    assert any("memory_support.py" in line and "Net.forward" in line for line in folded)
    actions = collections.Counter(entry["action"] for entry in snapshot["device_traces"][0])
    assert actions["alloc"] - actions["free_completed"] == len(tr.leaks())
    assert actions.total() - actions["free_requested"] - actions["oom"] == tr.events


def test_an_empty_trace_can_be_written_in_every_format(tmp_path):
    with ndl.memory.trace() as tr:
        pass
    for write in (tr.report, tr.export_chrome, tr.export_torch, tr.save):
        write(tmp_path / "out")
    assert "0 events" in ndl.memory.load_trace(tmp_path / "out").summary()
