"""One run of `pyneedle trace` that fails its budget and its limit, and one load of its page."""

import itertools
import random
import re
import textwrap
from types import SimpleNamespace

import pytest
from browser_support import chromium, opened, plotted, point_at, zoom
from memory_support import KIB, MIB, line_of
from playwright.sync_api import expect
from support import run_command

import pyneedle as ndl
from pyneedle.cli import main
from pyneedle.memory import format_bytes

pytestmark = pytest.mark.default_allocator

MODEL = """
    from pyneedle import nn

    class Net(nn.Module):
        def __init__(self, width):
            self.blocks = [nn.Sequential(nn.Linear(64, width), nn.Tanh(), nn.Linear(width, 64))]
        def forward(self, x): return self.blocks[0](x)
"""
SCRIPT = """
    import time
    import pyneedle as ndl
    import dec.model, enc.model

    start = time.monotonic()
    model = ndl.nn.Sequential(enc.model.Net(512), dec.model.Net(256))
    opt = ndl.optim.Adam(model.parameters())
    x = ndl.randn(1024, 64)
    try:
        ndl.capture(lambda x: model(x).sum().backward(), "100KiB")(x)
    except ndl.OutOfMemoryError:
        pass

    def spikes():
        for _ in range(2000):
            ndl.empty(5 << 20)

    spikes()
    idle = ndl.empty(835 << 8)  # idle
    time.sleep(0.1 + (time.monotonic() - start) / 3)
    del idle
    spikes()
    loss = model(x).sum()
    kept = {"a" * 150: [ndl.empty(9 << 15)]}  # a tie
    ndl.empty(4096, 1) + ndl.empty(1, 2048)  # too much
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    # The paths of the two models differ only after more characters than a row of the summary has.
    folder = tmp_path_factory.mktemp("run") / ("deep" * 30)
    for name in ("enc", "dec"):
        (folder / name).mkdir(parents=True)
        (folder / name / "model.py").write_text(textwrap.dedent(MODEL))
    script, saved = folder / "job.py", folder / "job.trace.json"
    script.write_text(textwrap.dedent(SCRIPT))
    result = run_command("-m", "pyneedle", "trace", "--limit", "32MiB", script.name, cwd=folder)
    assert result.returncode == 1 and "# too much" in result.stdout, result.stderr
    assert main(["report", str(saved)]) == 0
    trace = ndl.memory.load_trace(saved)
    budget, limit = trace.findings()
    (idle,) = [each for each in trace.allocations() if each.bytes == 835 * KIB]
    return SimpleNamespace(
        trace=trace,
        script=script,
        budget=budget,
        limit=limit,
        idle=idle,
        page=saved.with_suffix(".html"),
    )


@pytest.fixture(scope="module")
def loaded(run):
    with chromium() as browser, opened(browser, run.page) as page:
        yield page, {name: page.inner_text(name) for name in ("#moment", "#table-total", ".when")}


@pytest.fixture
def page(loaded):
    page = loaded[0]
    page.fill("#filter", "")
    for control in ("#axis", "#grouping", "#table-grouping"):
        page.select_option(control, index=0)
    page.locator(".failure button").last.click()
    return page


def live_at(trace, seconds):
    lives = [(a.allocated_at or 0, a.released_at or 1e9, a.bytes) for a in trace.allocations()]
    return [sum(size for born, died, size in lives if born <= at < died) for at in seconds]


def rows(page):
    return page.eval_on_selector_all(
        "#allocations tr", "(rows) => rows.map((row) => [...row.cells].map((c) => c.textContent))"
    )


def series(page, name):
    return plotted(page, "timeline", f"data.find((series) => series.name === '{name}')")


def test_it_opens_at_the_failed_allocation_and_not_at_the_peak(run, loaded):
    texts, live = loaded[1], sum(leak.bytes for leak in run.trace.leaks())
    assert live < run.trace.peak_live_bytes
    assert f"Live {format_bytes(live)}," in run.limit.message
    assert texts[".when"] == "at the failed allocation"
    assert texts["#moment"].startswith(f"Event {run.limit.event:,}: {format_bytes(live)} live")
    assert texts["#table-total"].startswith(format_bytes(live))


@pytest.mark.parametrize("axis", ["event", "time"])
def test_the_limit_and_the_failures_are_marked(run, page, axis):
    page.select_option("#axis", axis)
    expect(page.locator("#totals")).to_contain_text("Limit32.00 MiB")
    limit, marks = series(page, "limit"), series(page, "out of memory")
    assert limit["y"][:2] == [32, 32]
    assert limit["x"][:2] == plotted(page, "timeline", "layout.xaxis.range")
    failures = run.budget, run.limit
    assert marks["x"] == [f.event if axis == "event" else f.time_ns / 1e9 for f in failures]
    assert marks["y"][1] * MIB == sum(leak.bytes for leak in run.trace.leaks()) + 32 * MIB
    assert marks["y"][1] < plotted(page, "timeline", "layout.yaxis.range[1]")
    expect(page.locator("#timeline .annotation")).to_have_text("32.00 MiB refused")


def test_a_budget_that_cannot_be_met_is_a_finding(run, page):
    assert (run.budget.cause, run.budget.limit_bytes) == ("memory_budget", 100 * KIB)
    card, smallest = page.locator(".finding").first, format_bytes(run.budget.bytes)
    expect(card).to_contain_text(
        f"budget of 100.00 KiB. The smallest that it can meet is {smallest}"
    )
    expect(card).to_contain_text(re.compile(r"lines that hold most:.*enc/model\.py:7", re.S))
    card.locator("button").click()
    expect(page.locator("#slider")).to_have_value(str(run.budget.event))
    expect(page.locator("#timeline .annotation")).to_contain_text(f"needs {smallest}, over its")


def assert_only_live_levels_are_drawn(page, trace):
    """Whatever is drawn more than a few pixels wide. Returns the widest level."""
    xs = plotted(page, "timeline", "data[0].x")
    parts = plotted(page, "timeline", "data.filter((s) => s.stackgroup).map((s) => s.y)")
    levels = [sum(part) * MIB for part in zip(*parts, strict=True)]
    stretches = [
        (right - left, (left + right) / 2, level)
        for (left, right), level in zip(itertools.pairwise(xs), levels, strict=False)
        if right - left > (xs[-1] - xs[0]) / 200
    ]
    _, middles, drawn = zip(*stretches, strict=True)
    assert list(drawn) == live_at(trace, middles)
    return middles, max(levels)


def test_by_time_the_timeline_draws_what_was_live(run, page):
    page.select_option("#axis", "time")
    start, end = run.idle.allocated_at, run.idle.released_at
    middles, highest = assert_only_live_levels_are_drawn(page, run.trace)
    assert any(start < middle < end for middle in middles)
    assert highest == run.trace.peak_live_bytes

    zoom(page, start + (end - start) / 4, end - (end - start) / 4)  # no event lies in here
    left, right = plotted(page, "timeline", "layout.xaxis.range")
    assert start < left < right < end
    assert len(assert_only_live_levels_are_drawn(page, run.trace)[0]) == 1


def test_pointing_between_two_events_gives_the_earlier_ones_level(run, page):
    page.select_option("#axis", "time")
    late = 0.25 * run.idle.allocated_at + 0.75 * run.idle.released_at
    live = f"{format_bytes(live_at(run.trace, [late])[0])} live"
    page.mouse.move(*point_at(page, late))
    expect(page.locator("#tooltip")).to_contain_text(live)
    page.mouse.click(*point_at(page, late))
    expect(page.locator("#moment")).to_contain_text(live)
    expect(page.locator("#allocations")).to_contain_text(f"job.py:{line_of('idle', run.script)}")
    cursor = plotted(page, "timeline", "layout.shapes[0].x0")
    assert point_at(page, cursor)[0] == pytest.approx(point_at(page, late)[0], abs=2)


def test_files_of_one_name_stay_apart(run, page):
    page.select_option("#table-grouping", "line")
    by_line = {row[6]: row[0] for row in rows(page)}
    page.select_option("#grouping", "line")
    boxes = dict(
        zip(*(plotted(page, "flame", f"data[0].{k}") for k in ("labels", "values")), strict=True)
    )
    page.select_option("#grouping", "stack")
    callers = plotted(page, "flame", "data[0].labels")
    for line in ("enc/model.py:7", "dec/model.py:7"):
        size = sum(a.bytes for a in run.trace.leaks() if f"{a.file}:{a.line}".endswith(line))
        assert (by_line[line], boxes[line]) == (format_bytes(size), size)
        assert f"Net.forward {line}" in callers
    summary = run.trace.summary().partition("By line")[2]
    assert "/enc/model.py:6" in summary and "/dec/model.py:6" in summary


def test_holders_are_the_scripts_variables_and_weights_go_by_their_module(run, page):
    holders = {}
    for row in rows(page):
        holders.setdefault(row[2], set()).add(row[8].removeprefix("the end, held by "))
    layer = "model.modules[*].blocks[*].modules[*]"
    assert holders.pop("parameter") == {f"{layer}.weight", f"{layer}.bias"}
    assert {holder[:4] for holder in holders.pop("optimiser state")} == {"opt."}
    call = f"the unfinished call at job.py:{line_of('too much', run.script)}"
    assert holders == {"activation": {"loss"}, "input": {"x", call, f"kept['{'a' * 150}'][*]"}}


def test_a_filter_has_a_total_in_every_grouping(run, page):
    leaks = run.trace.leaks()
    sizes = [leak.bytes for leak in leaks if leak.role == "optimiser state"]
    live = sum(leak.bytes for leak in leaks)
    total = f"{format_bytes(sum(sizes))} in {len(sizes)} blocks, {sum(sizes) / live:.0%} of the"
    page.fill("#filter", "optimiser state")
    for grouping in ("", "module", "op", "role", "line"):
        page.select_option("#table-grouping", grouping)
        expect(page.locator("#table-total")).to_contain_text(total)
        assert sum(int(row[1]) for row in rows(page)) == len(sizes)
    assert [row[0] for row in rows(page)] == [format_bytes(sum(sizes))]
    page.fill("#filter", "nothing has this")
    expect(page.locator("#table-total")).to_contain_text("0 B in 0 blocks")


def test_nothing_is_cut_off_at_1280_pixels(page):
    expect(page.locator("#allocations")).to_contain_text("a" * 150)
    overflowing = page.eval_on_selector_all(
        "html, section, .finding, td, th",
        "(all) => all.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.textContent)",
    )
    assert overflowing == []


def test_the_page_rounds_as_the_summary_does(run, page):
    page.fill("#filter", f"job.py:{line_of('a tie', run.script)}")
    assert [row[0] for row in rows(page)] == ["1.12 MiB"] == [format_bytes(9 << 17)]
    draw = random.Random(0)
    sizes = [0, *(n << shift for n in range(1, 80) for shift in (7, 17, 27, 37, 47))]
    sizes += [2**power - 1 for power in range(53)] + [draw.getrandbits(n) for n in range(53)]
    assert page.evaluate("(sizes) => sizes.map(formatBytes)", sizes) == [*map(format_bytes, sizes)]
    shares = page.evaluate("Array.from({length: 201}, (_, part) => percent(part, 200))")
    assert shares == [f"{part / 200:.0%}" for part in range(201)]
