"""The report's page, in Chromium."""

import os
import re
import shutil
from itertools import combinations
from math import dist

import pytest
from playwright.sync_api import sync_playwright

from hightide.reporting.page import as_html
from hightide.windows.spans import LABELS
from tests.end_to_end.test_browser import QUIET_BROWSER
from tests.ledgers import ledger, long_run, one_job_a_slice, report, trained, troubled

pytestmark = pytest.mark.skipif(
    not (shutil.which("chromium") or os.environ.get("CI")), reason="chromium is not on PATH"
)
LONG = "p" * 37
TEXT_COLOURS = """() => [...document.querySelectorAll("body *")]
    .filter(element => [...element.childNodes].some(node => node.nodeType == Node.TEXT_NODE && node.data.trim()))
    .map(element => getComputedStyle(element).color)"""


@pytest.fixture(scope="module")
def markup():
    huge = {"slices": {LONG: 9216 * 64}, "hours": 90 * 24, "price_per_chip_hour": 12}
    return as_html(
        report(
            troubled(64, LONG, state="open", now=50),
            troubled(4, unreserved=["train-1"]),
            ledger({LONG: [(0, "usable"), (500, "dead", "x" * 500), (500.01, "usable")]}, cut_off=["j" * 120], **huge),
            ledger({"a": []}, state="scheduled", now=-1),
            ledger({"a": []}, state="open", now=9.999, unreserved=["a"]),
            ledger({"a": [(-1, "gone")]}, state="cancelled"),
            ledger({"a": [(0, "usable"), (2, "maintenance"), (5, "usable")]}),
            ledger({}),
            trained("j" * 60),
            one_job_a_slice(64, LONG),
            long_run(),
        )
    )


@pytest.fixture
def page(markup):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": 360, "height": 800})
        page.set_content(markup)
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        yield page


def channels(colour):
    return [float(number) for number in re.findall(r"[\d.]+", colour)[:3]]


def luminance(colour):
    """As WCAG defines it."""
    parts = (channel / 255 for channel in channels(colour))
    red, green, blue = (part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def test_the_page_fits_a_phone_and_needs_no_hovering(page):
    assert page.locator("[title], script, link, [src]").count() == 0
    for width in 360, 720, 1280:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        lanes = page.locator(".lane").evaluate_all("lanes => lanes.map(lane => lane.clientWidth)")
        assert len(lanes) == 71 + 2 + 64 + 64
        assert min(lanes) >= 150
        charts = page.locator(".plot svg").evaluate_all("charts => charts.map(chart => chart.clientWidth)")
        assert len(charts) == 1 + 63 + 1
        assert min(charts) >= 140


def test_the_lanes_mark_now_and_show_a_short_loss(page):
    first = page.locator("section").first.locator(".lane").first
    lane, now = first.bounding_box(), first.locator(".now").bounding_box()
    assert (now["x"] - lane["x"]) / lane["width"] == pytest.approx(50 / 72, abs=0.01)
    assert page.locator("section").nth(1).locator(".now").count() == 0
    assert page.locator("section").nth(2).locator(".lane .dead").bounding_box()["width"] >= 2


def test_a_chart_puts_its_marks_at_their_times_and_steps(page):
    chart = page.locator(".plot svg").first

    def box(selector):
        """Return the first and last hour of a mark, and its height as a part of the height of all steps."""
        found = chart.locator(selector).evaluate(
            "path => { const b = path.getBBox(); return [b.x, b.width, b.height] }"
        )
        return pytest.approx([found[0] / 100, (found[0] + found[1]) / 100, found[2] / 83], abs=0.001)

    assert box(".band.dead") == [4, 6, 100 / 83]
    assert box(".band.draining") == [9.4, 9.9, 100 / 83]
    assert box(".job-notice") == [9.7, 9.7, 100 / 83]
    assert box(".job-restart") == [6, 7.5, 7 / 83]
    assert box(".job-training") == [1.5, 9.8, 1]
    assert box(".job-lost_progress") == [3, 7.5, 1000 / 4309]
    assert box(".job-fall") == [4, 7.9, 1001 / 4309]
    assert box(".job-checkpoint") == [3, 9.8, 2810 / 4309]
    strokes = chart.locator("path").evaluate_all("paths => paths.map(path => getComputedStyle(path).stroke)")
    assert "none" not in strokes


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_can_be_read_and_states_told_apart(page, scheme):
    page.emulate_media(color_scheme=scheme)
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (luminance(background) < 0.05) == (scheme == "dark")
    for colour in set(page.evaluate(TEXT_COLOURS)):
        darker, lighter = sorted(map(luminance, (colour, background)))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colour

    fills = {}
    for state in LABELS:
        style = page.locator(f".legend i.{state}").first.evaluate("key => getComputedStyle(key).background")
        colour = re.search(r"rgb\(.*?\)", style)[0]
        fills[state] = (*channels(colour), 255 * ("gradient" in style))
    assert [pair for pair in combinations(fills, 2) if dist(*map(fills.get, pair)) < 50] == []

    for kind in "training", "lost_progress", "fall", "checkpoint", "restart", "notice":
        colour = page.locator(f".plot .job-{kind}").first.evaluate("path => getComputedStyle(path).stroke")
        darker, lighter = sorted(map(luminance, (colour, background)))
        assert (lighter + 0.05) / (darker + 0.05) >= 3, kind


def test_many_charts_share_the_width_of_a_phone(page):
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = false)")
    widths = page.locator(".crowd .plot svg").evaluate_all("charts => charts.map(chart => chart.clientWidth)")
    assert 140 <= min(widths) <= max(widths) <= 180
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
