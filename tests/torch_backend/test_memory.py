"""The budget, the trace and out-of-memory errors of a compiled function."""

import contextlib
import ctypes
import gc
import json
import mmap
from pathlib import Path

import pytest
import torch
from compile_support import assert_program_agrees, compiled, forward_and_backward, mlp
from support import run_command
from torch import nn

import pyneedle as ndl
from pyneedle.memory.trace.plans import PHASES
from pyneedle.torch_backend import plans


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8)
        self.blocks = nn.ModuleList([mlp(64, 6), mlp(64, 6, inputs=4)])

    def forward(self, x):
        x = self.norm(x)
        for block in self.blocks:
            x = block(x)
        return x.square().mean()


BLOCK_LINE = Net.forward.__code__.co_firstlineno + 3
ROWS = 2048


def peak_of(fn, x):
    gc.collect()
    before = ndl.memory.stats().live_bytes
    ndl.memory.reset_peak()
    fn(x).backward()
    return ndl.memory.stats().peak_live_bytes - before


@pytest.mark.default_allocator
def test_a_budget_spans_forward_and_backward():
    x = torch.randn(ROWS, 8)
    budget = peak_of(compiled(Net()), x) // 3
    assert budget > 4 << 20
    assert peak_of(compiled(Net(), memory_budget=budget), x) <= budget
    assert plans()[-1].recomputed and plans()[-1].step_bytes <= budget
    assert_program_agrees(forward_and_backward, Net(), x, memory_budget=budget, tolerance=1e-4)


@pytest.mark.default_allocator
def test_a_second_forward_pass_stays_within_the_budget():
    fn = compiled(Net(), memory_budget="6MB")
    gradients = 4 * sum(p.numel() for p in fn.parameters())
    # The gradients of one backward pass are held while the other makes its own.
    assert peak_of(lambda x: fn(x) + fn(x * 2), torch.randn(ROWS, 8)) <= 6e6 + gradients


def test_a_budget_that_cannot_be_met_names_modules_and_lines_before_anything_runs():
    net, x = Net(), torch.randn(ROWS, 8)
    with pytest.raises(ndl.OutOfMemoryError, match="smallest that it can meet") as caught:
        compiled(net, memory_budget="100KB")(x)
    error = caught.value
    assert net.norm.num_batches_tracked == 0
    assert {(each.file, each.line) for each in error.holders} == {(__file__, BLOCK_LINE)}
    assert f"module {error.holders[0].module}, " in str(error)
    assert {each.module for each in error.holders} <= dict(net.named_modules()).keys()
    compiled(net, memory_budget=error.requested_bytes)(x).backward()


@pytest.mark.default_allocator
def test_a_budget_that_cannot_be_met_is_a_finding_of_the_trace():
    fn = compiled(Net(), memory_budget="100KB")
    with ndl.memory.trace() as trace, pytest.raises(ndl.OutOfMemoryError) as caught:
        fn(torch.randn(ROWS, 8))
    (finding,) = trace.findings()
    assert (finding.cause, finding.file, finding.line) == ("memory_budget", __file__, BLOCK_LINE)
    assert (finding.limit_bytes, finding.bytes) == (100_000, caught.value.requested_bytes)
    assert "The lines that hold most" in finding.message
    assert next(iter(caught.value.step_by_role)) in ("activation", "gradient")


@pytest.mark.default_allocator
@pytest.mark.parametrize("budget", [None, 6_000_000])
def test_the_trace_and_the_footprint_add_up(budget, tmp_path):
    net = Net()
    fn, x = compiled(net, memory_budget=budget), torch.randn(2 * ROWS, 8)[:ROWS]
    gc.collect()
    before = ndl.memory.stats().live_bytes
    with ndl.memory.trace() as trace:
        for _ in range(3):
            net.zero_grad()
            fn(x).backward()
    (step,), plan = trace.plans(), plans()[-1]
    assert (step.replays, step.budget_bytes, step.step_bytes) == (3, budget, plan.step_bytes)
    assert "compiled graph at test_memory.py:" in step.name
    phases = [PHASES[phase] for phase in step.launches["phase"]]
    assert "backward" in phases and "backward" not in phases[: plan.kernels.index("pause")]
    again = [each for each in step.savings() if each.recomputed_bytes]
    assert bool(again) == bool(plan.recomputed) and (again or not budget)
    assert {each.module for each in again} <= {*dict(net.named_modules()), "Net"}

    found, gradients = plan.footprint, sum(-(-p.nbytes // 256) * 256 for p in net.parameters())
    assert found.weight_bytes == sum(each.nbytes for each in net.state_dict().values())
    assert (found.argument_bytes, found.state_bytes) == (2 * x.nbytes, None)
    assert found.gradient_bytes == gradients and "unknown  optimiser state" in str(plan)
    ours = found.total_bytes - found.weight_bytes - found.argument_bytes
    assert ours == trace.peak_live_bytes - before == plan.step_bytes

    left = [
        each for each in trace.leaks() if each.role == "gradient" and "arena" not in each.holder
    ]
    assert sum(each.bytes for each in left) == gradients and len({a.module for a in left}) > 10
    trace.save(tmp_path / "trace.json")
    assert ndl.memory.load_trace(tmp_path / "trace.json").summary() == trace.summary()


@pytest.mark.default_allocator
def test_an_error_counts_the_temporaries_among_the_gradients():
    net, x = mlp(256, 6).requires_grad_(), torch.randn(128, 8)
    with pytest.raises(ndl.OutOfMemoryError) as caught:
        compiled(lambda x: net(x).sum(), memory_budget=1000)(x)
    error = caught.value
    with ndl.memory.trace() as trace:
        compiled(lambda x: net(x).sum(), memory_budget=error.requested_bytes)(x).backward()
    (step,) = trace.plans()
    assert (step.blocks["is_among_results"] > step.blocks["is_result"]).any()
    assert sum(error.step_by_role.values()) == plans()[-1].step_bytes
    gaps = error.step_by_role.get("gaps in the arena", 0)
    assert step.step_bytes - gaps == step.peak_bytes == plans()[-1].lower_bound_bytes + 256


def test_a_memory_limit_names_them_too():
    fn, x = compiled(Net()), torch.randn(ROWS, 8)
    gc.collect()
    ndl.memory.empty_cache()
    with (
        ndl.memory.limit(ndl.memory.stats().reserved_bytes + (2 << 20)),
        pytest.raises(ndl.OutOfMemoryError, match=rf"module blocks\.\d\.\d+, .*py:{BLOCK_LINE}"),
    ):
        fn(x).backward()
    fn(x).backward()


def breaks_in_the_middle(x, count):
    count += 1
    print(end="")
    return x.sin()


def breaks_at_once(x, count):
    print(end="")
    count += 1
    return x.sin()


def breaks_in_a_loop(x, count):
    for _ in range(2):
        x = breaks_at_once(x, count)
    return x


@pytest.mark.parametrize("fn", [breaks_in_the_middle, breaks_at_once, breaks_in_a_loop])
def test_a_budget_is_refused_across_a_graph_break(fn):
    count = torch.zeros(())
    with pytest.raises(ndl.CaptureError, match="cannot promise the memory_budget") as caught:
        compiled(fn, memory_budget="1GB")(torch.ones(3), count)
    assert caught.value.file == __file__ and count == 0


@pytest.mark.default_allocator
def test_a_trace_names_modules_and_lines_and_finds_no_leak():
    net, x = Net(), torch.randn(ROWS, 8)
    fn = compiled(net)
    fn(x).backward()
    with ndl.memory.trace(watch=True) as trace:
        for _ in range(9):
            net.zero_grad()
            fn(x).backward()
    assert not trace.findings()
    summary = trace.summary()
    assert f"test_memory.py:{BLOCK_LINE}" in summary and "blocks.1." in summary
    assert "site-packages" not in summary


@pytest.mark.default_allocator
def test_the_command_traces_a_script_that_never_imports_us(tmp_path):
    (tmp_path / "train.py").write_text(
        """import torch
model = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.ReLU(), torch.nn.Linear(512, 64))
def predict(x):
    return model(x)
fast, kept = torch.compile(predict, backend="pyneedle"), []
for _ in range(10):
    y = fast(torch.randn(256, 64))
    y.sum().backward()
    kept.append(y)
"""
    )
    result = run_command("-m", "pyneedle", "trace", "--json", "train.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    (finding,) = json.loads(result.stdout.splitlines()[-1])["findings"]
    assert (finding["kind"], Path(finding["file"]).name, finding["line"]) == (
        "growth",
        "train.py",
        4,
    )
    assert run_command("-m", "pyneedle", "report", "train.trace.json", cwd=tmp_path).returncode == 0
    assert "train.py" in next(tmp_path.glob("*.html")).read_text()


@pytest.mark.default_allocator
def test_nothing_is_held_once_the_results_go(no_gc):
    net, x = Net(), torch.randn(ROWS, 8)
    fn = compiled(net)
    fn(x)
    settled = ndl.memory.stats().live_bytes
    unfinished = [fn(x) for _ in range(3)]
    assert ndl.memory.stats().live_bytes > 2 * settled
    unfinished[1].backward()
    del unfinished
    net.zero_grad()
    assert ndl.memory.stats().live_bytes == settled


class TiedHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(8192, 64, 0), nn.Linear(64, 8192, bias=False)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(self.table(ids) * self.table(ids + 1).tanh()).logsumexp(-1).sum()


@pytest.mark.default_allocator
def test_a_tied_table_has_one_gradient():
    ids = torch.tensor([5, 0, 5, 8190])
    assert peak_of(compiled(TiedHead()), ids) < 1.5 * 4 * 8192 * 64
    assert_program_agrees(forward_and_backward, TiedHead(), ids)


class Language(nn.Module):
    """With a tied head, and a loss as transformers writes it."""

    def __init__(self):
        super().__init__()
        self.tokens, self.body = nn.Embedding(2000, 16), mlp(64, 2, inputs=16)
        self.back = nn.Linear(4, 16)

    def forward(self, ids):
        logits = (self.back(self.body(self.tokens(ids))) @ self.tokens.weight.T).float()
        labels = nn.functional.pad(ids, (0, 1), value=-100)[:, 1:]
        return nn.functional.cross_entropy(logits.view(-1, 2000), labels.reshape(-1))


def two_batches(fn, ids):
    """The first one's gradients must outlive the block that the second one's are made in."""
    (fn(ids) * 3).backward()
    late = fn(ids.flip(1))
    fn(ids[:, :50]).backward()
    late.backward()
    return late


@pytest.mark.default_allocator
def test_logits_are_split_on_both_sides_of_the_pause():
    ids, budget = torch.randint(2000, (3, 200)), 1_000_000  # the logits take 4.8 MB
    assert peak_of(compiled(Language(), memory_budget=budget), ids) <= budget
    assert len(plans()[-1].splits) >= 2
    assert_program_agrees(two_batches, Language(), ids, memory_budget=budget)


@pytest.mark.default_allocator
def test_activations_lie_where_gradients_have_yet_to_be_written():
    class Deep(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(*(nn.Linear(128, 128, bias=False) for _ in range(12)))

        def forward(self, x):
            return self.layers(x).square().mean()

    x, each = torch.randn(128, 128), 128 * 128 * 4  # an activation, and a gradient
    assert peak_of(compiled(Deep()), x) > 23 * each
    assert peak_of(compiled(Deep(), memory_budget=16 * each), x) <= 16 * each
    assert "matmul" not in plans()[-1].recomputed
    assert_program_agrees(forward_and_backward, Deep(), x, memory_budget=16 * each)


@contextlib.contextmanager
def hole_in_the_heap():
    """Frees blocks between two live ones. Gives a function for the share of them in memory."""
    libc, size = ctypes.CDLL(None), 60_000  # too small for a mapping of its own
    libc.malloc.restype = ctypes.c_void_p
    blocks = [libc.malloc(size) for _ in range(1000)]
    for block in blocks:
        ctypes.memset(block, 1, size)
    live = set(blocks[::100]) | {max(blocks)}
    pages = [(block + size // 2) & -mmap.PAGESIZE for block in blocks if block not in live]
    for block in set(blocks) - live:
        libc.free(ctypes.c_void_p(block))

    def is_resident(page):
        flags = ctypes.c_ubyte()
        libc.mincore(ctypes.c_void_p(page), ctypes.c_size_t(1), ctypes.byref(flags))
        return flags.value & 1

    try:
        yield lambda: sum(map(is_resident, pages)) / len(pages)
    finally:
        for block in live:
            libc.free(ctypes.c_void_p(block))


def test_only_the_first_passes_give_the_heaps_free_pages_back():
    x, model = torch.randn(16, 8), mlp()
    compiled(model)(x).sum().backward()  # so that the driver's compiler fills no hole
    torch.compiler.reset()
    fn = compiled(model)
    for is_first in True, False:
        with hole_in_the_heap() as resident:
            loss = fn(x).sum()
            assert (resident() < 0.5) == is_first
        with hole_in_the_heap() as resident:
            loss.backward()
            assert (resident() < 0.5) == is_first
