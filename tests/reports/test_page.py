"""The page in a real browser."""

import re
import shutil

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from ukbench.history.series import History

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def opened(browser, written):
    """Opens a report offline. An error, or a request for anything else, fails the test."""
    page = browser.new_page(offline=True)
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda x: x.is_navigation_request() or trouble.append(x.url))

    def open_page(**changed):
        page.goto(written(".html", **changed).as_uri())
        return page

    yield open_page
    page.close()
    assert trouble == []


def hover(page, chart, share):
    """Over the run that lies this share of the way through the history."""
    chart.scroll_into_view_if_needed()
    svg = chart.locator("svg")
    svg.hover(position={"x": svg.bounding_box()["width"] * (58 + 334 * share) / 400, "y": 50})
    return page.locator("#tip")


def test_changes_come_first_and_failures_have_reproducers(opened):
    page = opened()
    headings = ["What changed", "Failures", "Shapes and variants", "History"]
    expect(page.locator("h2")).to_have_text(headings)
    slower = r"slower.*\+12.0% \(\+9.0 to \+15.0\).*4.5%.*binary.*3 more dispatches"
    expect(page.locator(".findings tbody tr:visible")).to_have_text(
        [re.compile("tracked but absent"), re.compile(slower, re.S)]
    )
    expect(page.locator(".steps tbody tr")).to_contain_text(["commit40"])
    expect(page.locator(".failure pre")).to_have_text("no such tile line 2")
    expect(page.locator(".failure code")).to_have_text("sh 'out/rows/a b/reproduce.sh'")


def test_a_difference_in_every_row_is_said_once(opened, comparison):
    slower = comparison.findings[1]
    other = replace(slower, differences=[*slower.differences, "other tiles"])
    page = opened(comparison=replace(comparison, findings=[slower, other]))
    expect(page.locator(".shared")).to_have_text("In every row below: 3 more dispatches")
    expect(page.locator(".why")).to_have_text(["", "other tiles"])


def test_what_was_not_measured_stands_apart(opened):
    page = opened()
    expect(page.locator(".grid.measured b")).to_have_text(["3.00 ms", "1.50 ms", "2.00 ms"])
    expect(page.locator(".grid.measured .speedup")).to_have_text("2.00x (1.90 to 2.10)")
    for kind, figure, checked in (
        ("modelled", "~40.0 us", "simulation"),
        ("bound", "≥ 7.00 us", "tiling"),
    ):
        grid = page.locator(f".grid.{kind}")
        expect(grid.locator("b")).to_have_text(figure)
        expect(grid.locator("summary")).to_have_text(f"checked: {checked}")
        expect(grid).to_have_css("border-top-style", "dashed")


def test_filters(opened):
    page = opened()
    grids, charts = page.locator(".grid:visible h3"), page.locator("figure:visible")
    page.select_option("#target", "npu1-sim")
    expect(grids).to_have_text([re.compile("npu1-sim")])
    expect(charts).to_have_count(1)
    page.select_option("#op", "fft")
    expect(page.locator("#no-match")).to_be_visible()
    page.select_option("#target", "")
    expect(grids).to_have_text([re.compile("tpu9")])
    page.select_option("#op", "")
    page.select_option("#status", "same")
    expect(page.locator(".findings tbody tr:visible")).to_have_text([re.compile("identical")])
    expect(page.locator("#failures")).to_be_hidden()
    page.select_option("#status", "")
    page.fill("#text", "bytes k=8")
    expect(charts).to_have_text([re.compile("UB bytes")])


def test_charts_show_gaps_steps_and_commits(opened):
    page = opened()
    stepped, modelled, buffer = page.locator("figure").all()
    expect(hover(page, stepped, 40 / 59)).to_have_text(re.compile(r"commit40.*step: ", re.S))
    expect(hover(page, stepped, 11 / 59)).to_contain_text("commit09")
    expect(stepped.locator(".step.slower")).to_have_count(1)
    assert stepped.locator(".line").get_attribute("d").count("M") == 2
    expect(hover(page, modelled, 0.5)).to_contain_text("~40 us (modelled)")
    expect(hover(page, buffer, 0.5)).to_contain_text("98,304")


def test_charts_are_drawn_when_they_come_near(opened, history):
    page = opened(history=History(history.runs, history.series[1:] * 100))
    last = page.locator("figure").last
    last.scroll_into_view_if_needed()
    expect(last.locator("svg")).to_be_visible()
    assert page.locator("svg").count() < 60


def test_the_last_runs_alone(opened, history):
    page = opened(history=History(history.runs + history.runs[:1] * 90, history.series))
    stepped = page.locator("figure").first
    expect(hover(page, stepped, 0.01)).to_contain_text("commit0")
    page.check("#recent")
    expect(stepped.locator(".step")).to_have_count(0)
    expect(hover(page, stepped, 0.001)).to_contain_text("commit50")


def test_dark(opened):
    page = opened()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 25)")


def test_stored_text_stays_text(opened, infested, hostile):
    page = opened(**infested)
    expect(hover(page, page.locator("figure"), 0.5)).to_contain_text("</script> <img src=x>")
    expect(page.locator("script")).to_have_count(2)
    expect(page.locator("img, [onclick]")).to_have_count(0)
    shown = hostile.replace("\x1b[31m\x00\ud800", r"\x1b[31m\x00\ud800")
    assert page.locator(".failure pre").text_content() == shown
    page.select_option("#target", index=1)
    expect(page.locator(".failure")).to_be_visible()
