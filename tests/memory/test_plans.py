"""A trace explains a planned step: as data, as text, in its file, and on one load of its page."""

import json
from types import SimpleNamespace

import pytest
from browser_support import chromium, opened, plotted
from capture_support import both_ways, classes, tensor
from memory_support import KIB, MIB, line_of
from playwright.sync_api import expect

import pyneedle as ndl
from pyneedle import nn
from pyneedle.cli import main
from pyneedle.memory import format_bytes
from pyneedle.memory.trace.replays import MAX_PLANS

pytestmark = pytest.mark.default_allocator

ROWS, WIDTH, CLASSES, DEPTH = 1024, 64, 1024, 8
BUDGET = 1800 * KIB
LOGITS, ACTIVATION = 4 * ROWS * CLASSES, 4 * ROWS * WIDTH


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(WIDTH, WIDTH) for _ in range(DEPTH)]
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).tanh()  # a layer
        return self.head(x)  # the head


def largest_slice(slices):
    return -(-ROWS // slices) * 4 * CLASSES


def training(**options):
    model = Net()
    optimiser = ndl.optim.SGD(model.parameters())

    def train(x, y):
        nn.SoftmaxLoss()(model(x), y).backward()
        optimiser.step()
        optimiser.zero_grad()

    return ndl.capture(train, **options), tensor(ROWS, WIDTH), classes(ROWS)


@both_ways
@pytest.mark.parametrize("budget", [None, BUDGET])
def test_the_fill_peaks_where_the_allocator_does_without_an_arena(static, budget):
    step, x, y = training(memory_budget=budget, static=static, arena=False, spare_work=0)
    before = ndl.memory.stats().live_bytes
    with ndl.memory.trace() as trace:
        for _ in range(3):
            step(x, y)
    (plan,) = trace.plans()
    assert (plan.name, plan.replays, plan.budget_bytes) == ("train", 3, budget)
    assert plan.peak_bytes == trace.peak_live_bytes - before
    assert [plan.kernels[k] for k in plan.launches["kernel"]] == list(step.plan.kernels)
    assert bool(plan.savings()) == (budget is not None)
    assert ("Nothing is recomputed or split." in trace.summary()) == (budget is None)


def test_a_plan_is_kept_once_and_only_the_largest_plans_are():
    x = tensor(4096)
    with ndl.memory.trace() as trace:
        for _ in range(3):
            ndl.capture(ndl.exp)(x)
        step = ndl.capture(ndl.tanh, max_plans=MAX_PLANS)
        for count in range(1, MAX_PLANS + 3):
            step(x[: 64 * count])
    plans = trace.plans()
    assert [plan.replays for plan in plans] == [3] + [1] * (MAX_PLANS - 1)
    assert [plan.step_bytes for plan in plans[1:]] == [256 * n for n in range(MAX_PLANS + 2, 3, -1)]
    assert f"Smaller plans ran {MAX_PLANS} times." in trace.summary()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    def long(x):
        for _ in range(15_000):
            x = x.tanh().sin()
        return x

    long.__name__ = "<img src=x onerror=alert(1)>"
    step, x, y = training(memory_budget=BUDGET)
    with ndl.memory.trace() as trace:
        step(x, y)
        step(x, y)
        ndl.capture(lambda x: x.exp().sum(), "1GiB")(x)
        ndl.capture(long, rewrites=False)(x[0])
    saved = tmp_path_factory.mktemp("plans") / "run.json"
    trace.save(saved)
    assert main(["report", str(saved)]) == 0
    return SimpleNamespace(plan=step.plan, trace=trace, saved=saved)


def test_what_is_recomputed_or_split_has_its_module_and_line(run):
    savings = run.trace.plans()[0].savings()
    head = next(each for each in savings if each.module == "head")
    assert (head.file, head.line) == (__file__, line_of("the head"))
    assert head.slices == run.plan.splits[0] and head.slice_bytes == largest_slice(head.slices)
    assert LOGITS <= head.split_bytes <= 2 * LOGITS + ACTIVATION
    again = [each for each in savings if each.recomputed_bytes]
    assert {each.line for each in again} == {line_of("a layer")}
    layers = run.plan.recomputed.count("elementwise")  # a product shares its tanh's block
    assert sum(each.recomputed_bytes for each in again) == layers * ACTIVATION > 0
    summary = run.trace.summary()
    assert f"2 times: {format_bytes(run.plan.step_bytes)} of a budget of 1.76 MiB" in summary
    assert f"{format_bytes(layers * ACTIVATION)} recomputed" in summary
    assert f"in {head.slices} slices  head, " in summary
    assert ndl.memory.load_trace(run.saved).summary() == summary


@pytest.fixture(scope="module")
def document(run):
    data = json.loads(run.saved.read_text())
    return json.dumps({**data, "plans": data["plans"][:1]})


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (("blocks", "site", 0), 10**6, "a plan's site"),
        (("blocks", "died", 0), 10**9, "a plan's lifetime"),
        (("blocks", "bytes", 0), 2**62, "a plan's size"),
        (("blocks", "bytes", 0), -1, r"Expected `int` >= 0"),
        (("blocks", "is_slice", 0), 2, "a plan's flag"),
        (("blocks", "born"), [], "the column born"),
        (("launches",), {}, "it lacks 'kernel'"),
        (("launches", "phase", 0), 4, "a plan's phase"),
        (("kernels",), [], "a plan's kernel"),
        (("sites", 0, "role"), "other", "a plan's role"),
        (("sites", 0, "stack"), [10**6], "out of range"),
        (("arena_bytes",), 2**40, "a plan's peak"),
        (("extra_work",), float("nan"), "extra_work"),
    ],
)
def test_a_damaged_plan_is_refused(document, tmp_path, path, value, words):
    data = json.loads(document)
    owner = data["plans"][0]
    for key in path[:-1]:
        owner = owner[key]
    owner[path[-1]] = value
    (tmp_path / "bad.json").write_text(json.dumps(data))
    with pytest.raises(ValueError, match=f"bad.json is a damaged trace: .*{words}"):
        ndl.memory.load_trace(tmp_path / "bad.json")


@pytest.fixture(scope="module")
def page(run):
    with chromium() as browser, opened(browser, run.saved.with_suffix(".html")) as page:
        yield page


def drawn(page, name):
    return plotted(page, "plan-0", f"data.find((series) => series.name === '{name}')")


def stacked(page, chart):
    parts = plotted(page, chart, "data.filter((s) => s.stackgroup).map((s) => s.y)")
    return [sum(part) for part in zip(*parts, strict=True)]


def cells(rows):
    return rows.evaluate_all("(rows) => rows.map((r) => [...r.cells].map((c) => c.textContent))")


@pytest.mark.parametrize("axis", ["work", "launch"])
def test_the_fill_is_drawn_against_the_budget(run, page, axis):
    page.locator(".plan .axis").first.select_option(axis)
    assert max(stacked(page, "plan-0")) * MIB == run.plan.lower_bound_bytes
    assert drawn(page, "budget")["y"] == [BUDGET / MIB] * 2
    assert drawn(page, "arena and results")["y"] == [run.plan.step_bytes / MIB] * 2
    assert drawn(page, "budget")["x"] == [0, 100 if axis == "work" else run.plan.launches]
    assert max(drawn(page, "recomputed")["y"]) * MIB >= ACTIVATION
    expect(page.locator("#plan-0 .annotation")).to_have_text("budget 1.76 MiB")
    expect(page.locator("#plan-1 .annotation")).to_have_text("budget 1.00 GiB, far above")


def test_the_lanes_tell_the_passes_apart(run, page):
    page.locator(".plan .axis").first.select_option("launch")
    lanes = {}
    for lane in plotted(page, "plan-0", "data.filter((series) => series.type === 'bar')"):
        spans = zip(lane["base"], lane["x"], strict=True)
        launches = [at for start, length in spans for at in range(start, start + length)]
        lanes[lane["name"]] = [run.plan.kernels[at] for at in launches]
    assert sum(map(len, lanes.values())) == run.plan.launches
    assert lanes["optimiser"] == ["sgd"] * run.plan.kernels.count("sgd")
    assert lanes["recomputing"].count("matmul") == run.plan.recomputed.count("matmul")
    # Backward has two products for each of the forward pass, but none for the model's input.
    assert lanes["backward"].count("matmul") == 2 * lanes["forward"].count("matmul") - 1


def test_a_click_shows_what_is_live(run, page):
    panel = page.locator(".plan").first
    panel.locator(".axis").select_option("launch")
    area = panel.locator(".nsewdrag").first
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.click(box["x"] + box["width"] * 0.5 / run.plan.launches, box["y"] + 50)
    expect(panel.locator(".live-total")).to_contain_text("Launch 0 (matmul, forward)")
    size, count, role, contents, _, module, line, _ = cells(panel.locator(".live tr"))[0]
    assert (size, count, role) == (format_bytes(ACTIVATION), "1", "activation")
    assert (contents, line) == (f"float32 ({ROWS}, {WIDTH})", f"test_plans.py:{line_of('a layer')}")
    assert module in ("layers.0", "Net")
    panel.locator(".fullest").click()
    expect(panel.locator(".live-total")).to_contain_text(format_bytes(run.plan.lower_bound_bytes))


def test_the_table_has_what_was_split_and_recomputed(run, page):
    panel, slices = page.locator(".plan").first, run.plan.splits[0]
    head = next(row for row in cells(panel.locator(".savings tr")) if row[3] == "head")
    assert head[2] == f"{slices}, of up to {format_bytes(largest_slice(slices))}"
    assert head[4] == f"test_plans.py:{line_of('the head')}"
    again = format_bytes(run.plan.recomputed.count("elementwise") * ACTIVATION)
    expect(panel.locator(".savings-total")).to_contain_text(f"{again} recomputed")
    overflowing = page.eval_on_selector_all(
        "html, .plan, .plan td, .plan th",
        "(all) => all.filter((e) => e.scrollWidth > e.clientWidth)",
    )
    assert overflowing == []


def test_a_long_plan_is_thinned_and_its_name_stays_text(run, page):
    panel, plan = page.locator(".plan").last, run.trace.plans()[2]
    assert len(plan.launches) == 30_000
    expect(panel.locator(".name")).to_have_text("Plan of <img src=x onerror=alert(1)>")
    panel.locator("summary").click()
    expect(panel.locator(".nsewdrag").first).to_be_visible()
    levels = stacked(page, "plan-2")
    assert len(levels) < 2000 and max(levels) == plan.peak_bytes == 3 * 256
    panel.locator(".launch").fill("29999")
    expect(panel.locator(".live-total")).to_contain_text("Launch 29,999 (elementwise, forward)")
