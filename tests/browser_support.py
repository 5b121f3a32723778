"""What the tests of the HTML report share: headless Chromium, and a page in it."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def chromium():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if program is None:
        advice = "run `sudo apt-get install chromium`, or set CHROMIUM to a Chrome's path"
        pytest.fail(f"The memory report's tests need Chromium: {advice}.", pytrace=False)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@contextlib.contextmanager
def opened(browser, path):
    """The page at `path`, which must cause no error and ask for nothing else."""
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 1400}) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda entry: entry.type == "error" and problems.append(entry.text))
        page.on("request", lambda sent: sent.url != path.as_uri() and problems.append(sent.url))
        page.goto(path.as_uri())
        page.frames[-1].wait_for_selector("body[data-ready-after-ms]")
        yield page
        assert problems == []


def plotted(page, chart, expression):
    return page.evaluate(f"document.getElementById('{chart}').{expression}")


def point_at(page, x):
    """Where the timeline shows `x`, in the page's pixels."""
    area = page.locator("#timeline .nsewdrag")
    area.scroll_into_view_if_needed()
    box, (left, right) = area.bounding_box(), plotted(page, "timeline", "layout.xaxis.range")
    return box["x"] + box["width"] * (x - left) / (right - left), box["y"] + box["height"] / 2


def zoom(page, left, right):
    before, start, end = (
        plotted(page, "timeline", "layout.xaxis.range"),
        point_at(page, left),
        point_at(page, right),
    )
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    page.mouse.up()
    page.wait_for_function("(before) => byId('timeline').data[0].x[0] > before", arg=before[0])
