"""The HTML report, in headless Chromium."""

import pytest
from browser_support import chromium, opened, plotted, point_at, zoom
from memory_support import MIB, Net, floats, loss_of, train
from playwright.sync_api import expect
from stored_support import STORED

import pyneedle as ndl
from pyneedle import nn
from pyneedle.memory import format_bytes
from pyneedle.memory.trace.origins import ROLES


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    ndl.memory.empty_cache()
    with ndl.memory.trace() as tr:
        model = Net()
        train(model, steps=3)
        floats(8 * MIB)
        losses = [loss_of(model) for _ in range(5)]
    assert len(losses) == 5
    tr.report(path)
    return tr, path, ndl.memory.stats()


@pytest.mark.default_allocator
def test_it_opens_at_the_peak_with_the_findings_on_top(browser, leaky):
    tr, path, stats = leaky
    with opened(browser, path) as page:
        expect(page.locator(".finding")).to_contain_text(["losses[*]"])
        expect(page.locator("#moment")).to_contain_text(f"{format_bytes(tr.peak_live_bytes)} live")
        expect(page.locator("#allocations tr").first).to_contain_text("float32 (8388608)")
        names = plotted(page, "timeline", "data.map((series) => series.name)")
        assert names == [*ROLES, "reserved"]
        assert plotted(page, "flame", "data[0].values[0]") == tr.peak_live_bytes
        assert page.locator("#flame .slice").count() > 5
        cells = plotted(page, "segments", "data[0].z.flat().filter((kind) => kind !== null)")
        used = sum(kind > 0 for kind in cells) / len(cells)
        assert used == pytest.approx(tr.peak_live_bytes / stats.reserved_bytes, abs=0.02)


def test_choosing_a_moment_zooming_and_filtering(browser, leaky):
    tr, path, stats = leaky
    with opened(browser, path) as page:
        page.click("#to-end")
        expect(page.locator("#moment")).to_contain_text(f"{format_bytes(stats.live_bytes)} live")
        page.fill("#filter", "blocks.2.1")
        cells = page.locator("#allocations td:nth-child(6)").all_text_contents()
        assert set(cells) == {"blocks.2.1"}
        page.select_option("#grouping", "module")
        assert "blocks" in plotted(page, "flame", "data[0].labels")

        zoom(page, tr.events / 4, tr.events / 2)
        low, high = plotted(page, "timeline", "layout.xaxis.range")
        assert (low, high) == pytest.approx((tr.events / 4, tr.events / 2), abs=3)
        expect(page.locator("#slider")).to_have_value(str(tr.events))

        middle = int(low + high) // 2
        page.mouse.click(*point_at(page, middle + 0.6))
        expect(page.locator("#slider")).to_have_value(str(middle))

        page.click("#reset-zoom")
        page.select_option("#axis", "time")
        start, end = plotted(page, "timeline", "layout.xaxis.range")
        assert (
            start == 0 < end == pytest.approx(max(b.allocated_at or 0 for b in tr.leaks()), abs=0.5)
        )


def test_names_stay_text_on_the_page_and_in_a_notebook(browser, tmp_path):
    name = "</script><b id=markup>&amp;\"<a href='x'>y</a><!--/* data */"
    model = nn.Module()
    vars(model).update({name: nn.Linear(64, 4096), "forward": lambda x: vars(model)[name](x)})
    variables = {"model": model, "floats": floats, "kept": {name: []}, "name": name}
    with ndl.memory.trace() as tr:
        source = "for _ in range(4): kept[name].append(model(floats(512, 64)))"
        exec(compile(source, "<b>script<b>.py", "exec"), variables)
    tr.report(tmp_path / "page.html")
    with opened(browser, tmp_path / "page.html") as page:
        expect(page.locator("#allocations")).to_contain_text(name)
        expect(page.locator("#findings")).to_contain_text("</script><b id=markup>")
        expect(page.locator("#flame")).to_contain_text("<b>script<b>.py:1")
        page.select_option("#grouping", "module")
        expect(page.locator("#flame")).to_contain_text(name)
        assert page.locator("#markup, a, b").count() == 0

    (tmp_path / "notebook.html").write_text(f"<p>Out[1]:</p>{tr._repr_html_()}", "utf-8")
    with opened(browser, tmp_path / "notebook.html") as page:
        expect(page.frame_locator("iframe").locator("#allocations")).to_contain_text(name)
        assert page.locator("#markup").count() == 0


def test_a_long_trace_is_thinned_without_losing_its_spike(browser, tmp_path):
    with ndl.memory.trace(max_events=100_000) as tr:
        for step in range(55_000):
            ndl.empty(16 * MIB if step == 31_234 else 64)
    tr.report(tmp_path / "long.html")
    with opened(browser, tmp_path / "long.html") as page:
        series = plotted(page, "timeline", "data.slice(0, -1).map((series) => series.y)")
        assert len(series[0]) < 1500
        assert max(map(sum, zip(*series, strict=True))) * MIB == pytest.approx(tr.peak_live_bytes)
        expect(page.locator("#totals")).to_contain_text(f"dropped{tr.dropped_events:,}")
        expect(page.locator("#findings")).to_have_text("No findings.")


def test_a_trace_of_format_1_fills_every_panel(browser, tmp_path):
    ndl.memory.load_trace(STORED / "trace-1.json").report(tmp_path / "stored.html")
    with opened(browser, tmp_path / "stored.html") as page:
        expect(page.locator(".finding")).to_contain_text("losses[*]")
        expect(page.locator("#table-total")).to_contain_text("5.25 KiB")
        expect(page.locator("#allocations")).to_contain_text("train.py:5")
        expect(page.locator("#totals")).not_to_contain_text("Limit")
        assert plotted(page, "flame", "data[0].values[0]") == 5376


@pytest.mark.default_allocator
def test_a_limit_that_changes_and_a_failure_that_was_dropped(browser, tmp_path):
    ndl.memory.empty_cache()
    limit = ndl.memory.stats().reserved_bytes + 8 * MIB
    with ndl.memory.trace(max_events=40) as tr:
        ndl.empty(MIB)
        with pytest.raises(ndl.OutOfMemoryError):
            ndl.empty(2**50)
        for _ in range(50):
            ndl.empty(64)
        with ndl.memory.limit(limit):
            ndl.empty(64)
        ndl.empty(64)
    tr.report(tmp_path / "page.html")
    with opened(browser, tmp_path / "page.html") as page:
        expect(page.locator(".failure")).to_contain_text("The trace has dropped this moment.")
        expect(page.locator(".when").first).to_have_text("at the peak")
        assert plotted(page, "timeline", "layout.shapes ?? []") == []
        drawn = plotted(page, "timeline", "data.at(-1)")
        assert (drawn["name"], drawn["x"]) == ("limit", [tr.events - 4, tr.events - 2, None])
