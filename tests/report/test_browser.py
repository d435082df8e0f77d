"""The report as its readers use it, in Chromium."""

import json
import os
import random
import re
import shutil
from collections import Counter
from datetime import datetime

import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.stats import binom

import streamcp
from streamcp.cli import main
from tests.report.support import VERDICTS, missing_one_in, page_of

FLAGS = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)
HOSTILE = "</script><img src=x onerror=console.log(1)><!--<script>"
MARKUP = '<a href="#x">up</a>&lt;'
START, FAULT = 1_700_000_000, range(3000, 3060)
# Each dot for a miss: whether the band of the level that it missed covers it, by more than rounding.
DOTS_INSIDE = """() => [...document.querySelectorAll("#regions circle.miss")].map((dot) => {
  const band = document.querySelector(`#regions .band[data-level="${dot.dataset.level}"]`);
  return [-0.1, 0.1].every((off) => band.isPointInFill({ x: dot.cx.baseVal.value, y: dot.cy.baseVal.value + off }));
})"""
LEAST_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = (own, colour = getComputedStyle(own).backgroundColor) =>
    (colour.endsWith(", 0)") ? behind(own.parentNode) : colour);
  const hasText = (own) => [...own.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
  return Math.min(...[...document.querySelectorAll("main *:not(noscript)")].filter(hasText).map((own) => {
    const ratio = light(getComputedStyle(own)[own.tagName === "text" ? "fill" : "color"]) / light(behind(own));
    return Math.max(ratio, 1 / ratio);
  }));
}"""
# What reaches past the right edge of the window or of its chart, outside the tables, which scroll.
CUT_OFF = """() => [...document.querySelectorAll("main *:not(.scroll *, svg svg *, svg svg, g, path)")]
.filter((own) => {
  const box = own.getBoundingClientRect();
  const frame = own.ownerSVGElement?.getBoundingClientRect() ?? { left: 0, right:
  innerWidth }; return box.left < frame.left - 1 || box.right > frame.right + 1; }).map((own) =>
  own.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS.split())


@pytest.fixture
def browse(chromium, tmp_path):
    """Opens a report. The test fails on any message in the console, which a blocked request would give too."""
    said, pages = [], []

    def browse(report, address="", width=1200, **options):
        (path := tmp_path / f"report{len(pages)}.html").write_text(report, "utf-8")
        pages.append(page := chromium.new_page(viewport={"width": width, "height": 800}, **options))
        page.on("console", lambda message: said.append(message.text))
        page.on("pageerror", lambda error: said.append(error.stack))
        page.goto(path.as_uri() + address)
        return page

    yield browse
    for page in pages:
        page.close()
    assert said == []


def replayed(tmp_path, rows, **options):
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return streamcp.replay(log, **options)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """Two levels around a wave, with a short fault. Also gives the events, as the files have them."""
    folder, rng = tmp_path_factory.mktemp("faulty"), random.Random(0)
    rows = [
        {"at": START + 61 * seq, "p": seq % 50, "y": seq % 50 + rng.gauss(200 * (seq in FAULT), 1)}
        for seq in range(8000)
    ]
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = "--target y --prediction p --time at --epsilon 0.1 --epsilon 0.01"
    assert main(["replay", str(folder / "log.jsonl"), *options.split(), "--out", str(folder / "out")]) == 0
    return (folder / "out/report.html").read_text("utf-8"), {
        path.stem: list(map(json.loads, path.read_bytes().splitlines()))
        for path in folder.glob("out/*.jsonl")
    }


def in_view(page):
    ends = re.match(r"Events ([\d,]+) to ([\d,]+)", page.inner_text("#grain")).groups()
    return [int(end.replace(",", "")) for end in ends]


def y_axis(page):
    return [float(text.replace(",", "")) for text in page.locator("#regions text.y").all_text_contents()]


def test_the_demo_draws_each_miss_and_marks_each_incident(browse, tmp_path, capsys):
    out = tmp_path / "out"
    assert main(["demo", "--out", str(out)]) == 0
    assert str(out / "report.html") in capsys.readouterr().out
    page, summary = (
        browse((out / "report.html").read_text("utf-8")),
        json.loads((out / "summary.json").read_bytes()),
    )
    assert (out / "report.html").stat().st_size < 200_000
    assert page.evaluate(DOTS_INSIDE) == [False] * round(
        summary["scored"] * summary["levels"][0]["error_rate"]
    )
    for marks in ("#incidents > li", "#regions .incident", "#monitors .incident"):
        assert page.locator(marks).count() == summary["alerts"]


def test_one_click_shows_an_incident_with_its_real_events_and_times(browse, faulty):
    page, events = browse(faulty[0]), faulty[1]
    assert in_view(page) == [0, 7999] and "mean of up to" in page.inner_text("#grain")
    assert page.evaluate(DOTS_INSIDE) and not any(page.evaluate(DOTS_INSIDE))
    alert = next(alert for alert in events["alerts"] if alert["severity"] == "critical")
    for time in alert["time"], events["predictions"][alert["since_seq"]]["time"]:
        assert f"{datetime.fromisoformat(time):%Y-%m-%d %H:%M:%S}" in page.inner_text("#incidents > li")

    page.locator("#incidents button").first.click()
    expect(page.locator("#regions")).to_be_in_viewport()
    first, last = in_view(page)
    assert 2800 < first < FAULT.start < alert["seq"] < last < 3600 and "Each event" in page.inner_text(
        "#grain"
    )
    misses = [event for event in events["outcomes"][first : last + 1] if event["missed"]]
    inside = page.evaluate(DOTS_INSIDE)
    assert (
        not any(inside) and 0 <= len(inside) - len(misses) <= 2
    )  # an event at each edge may be half in view

    page.keyboard.press("Shift+ArrowRight")
    seq, *numbers = re.match(
        r"Event (\S+), .*\nlabel (\S+)\n90% region: (\S+) to (\S+),.*\n99% region: (\S+) to (\S+),",
        page.inner_text("#readout"),
    ).groups()
    seq = int(seq.replace(",", ""))
    ends = [end for region in events["predictions"][seq]["regions"] for end in region["intervals"][0]]
    assert list(map(float, numbers)) == pytest.approx([events["outcomes"][seq]["y"], *ends], abs=1e-3)


def test_the_keyboard_and_the_mouse_zoom_and_the_y_axis_follows(browse, faulty):
    page = browse(faulty[0])
    assert max(y_axis(page)) >= 200
    page.focus("#regions")
    for key in ("+", "+", "ArrowRight", "ArrowRight", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert in_view(page) == [6000, 7999] and max(y_axis(page)) < 100
    expect(page.get_by_role("img", name="y and its regions, events 6,000 to 7,999")).to_be_focused()
    page.keyboard.press("0")
    box = page.locator("#regions").bounding_box()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 50, steps=3)
    page.mouse.up()
    assert in_view(page) == pytest.approx([3800, 4650], abs=100)
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 50)
    assert re.search(r"90% region: \S+ to \S+,", page.inner_text("#readout"))


def test_each_level_has_its_band_width_and_legend_and_each_chart_its_axis(browse, faulty):
    page = browse(faulty[0])
    colours = page.locator("#regions .band").evaluate_all(
        "(all) => all.map((own) => getComputedStyle(own).fill)"
    )
    assert len(set(colours)) == 2
    assert re.search("90% region.*99% region", page.text_content("figure:has(#regions) figcaption"))
    widths = [float(width) for width in page.locator("#levels td:nth-child(3)").all_inner_texts()]
    assert len(widths) == 2 and 3 < widths[0] < widths[1]
    for chart in page.locator("#timeline figure").all():
        assert chart.locator("text.x").count() > 2 and "event" in chart.locator("text.name").text_content()


def test_the_error_rate_and_its_chance_range(browse):
    page = browse(page_of([missing_one_in(5)]))
    rates = page.evaluate("timeline.view.steps.map((step) => step.levels[0].rate)")
    assert rates == [None] * 99 + [0.2] * 901
    for count, epsilon in (1, 0.5), (100, 0.1), (1000, 0.01), (30, 0.9), (5_000_000, 0.1):
        wanted = binom.ppf([0.005, 0.995], count, epsilon) / count
        assert page.evaluate(f"chanceRange({count}, {epsilon})") == pytest.approx(wanted)


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_verdict_can_be_read_in_either_theme(browse, theme):
    for outputs, headline in VERDICTS.values():
        page = browse(page_of([outputs]), color_scheme=theme)
        assert page.inner_text("h1") == headline and page.evaluate(LEAST_CONTRAST) >= 4.5
    red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red < 50) == (theme == "dark")


def test_on_a_phone_nothing_is_cut_off_and_a_swipe_scrolls(browse, faulty):
    page = browse(faulty[0], width=390, has_touch=True, is_mobile=True)
    assert page.evaluate(CUT_OFF) == []
    page.locator("#regions").scroll_into_view_if_needed()
    box, before = page.locator("#regions").bounding_box(), page.evaluate("scrollY")
    finger = page.context.new_cdp_session(page)
    for kind, up in (
        ("touchStart", 0),
        ("touchMove", 40),
        ("touchMove", 80),
        ("touchMove", 120),
        ("touchEnd", None),
    ):
        points = [] if up is None else [{"x": 200 + up / 4, "y": box["y"] + 180 - up}]
        finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    page.wait_for_timeout(200)
    assert page.evaluate("scrollY") > before + 50 and in_view(page) == [0, 7999]


def test_printing_keeps_whole_charts_and_the_explanations(browse, faulty):
    page = browse(faulty[0], color_scheme="dark")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})
    expect(page.locator("#incidents .note li").last).to_be_visible()
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every((own) => own.scrollHeight <= own.clientHeight)"
    )
    assert page.evaluate(CUT_OFF) == [] and in_view(page) == [0, 7999]
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(31, 41, 51)"


def test_five_thousand_keys_with_long_names_and_unbounded_regions(browse, tmp_path):
    rng, name = random.Random(0), "a warehouse & yard at the end of a very long road/" * 3 + "{}"
    rows = [
        {
            "k": name.format(seq % 20),
            "at": START + 60 * seq,
            "p": 0,
            "y": rng.gauss(50 * (2000 <= seq < 2060), 1),
        }
        for seq in range(4000)
    ]
    rows += [{"k": name.format(key), "at": START + 240_000, "p": 0, "y": 1} for key in range(20, 5000)]
    report = replayed(tmp_path, rows, target="y", prediction="p", key="k", time="at").report
    page = browse(report, width=390)
    assert len(report.encode()) < 2_000_000 and page.evaluate(CUT_OFF) == []
    assert page.inner_text("#found") == "Showing 200 of 5,000. Search for the others."
    assert "Mean width" in page.inner_text("table:has(#keys) thead")

    assert "critical: under_coverage" in page.inner_text("#fleet-incidents")
    page.locator("#fleet-incidents button").first.click()
    outline = page.locator("#fleet svg svg .line").bounding_box()
    page.mouse.move(outline["x"] + 2, outline["y"] + 22)
    missed, labels = re.match(r"all keys: (\d+) of (\d+) missed", page.inner_text("#readout")).groups()
    assert int(missed) > int(labels) / 3

    page.fill("#find", "nowhere")
    assert page.inner_text("#found") == "No key matches “nowhere”."
    page.fill("#find", "road/17 ")
    (button := page.locator("#keys button").first).press("Enter")
    expect(button).to_be_focused()
    again = browse(report, "#" + page.url.partition("#")[2])
    assert again.inner_text("#over-time h2") == f"Over time: {button.inner_text()}"

    again.fill("#find", "")
    again.locator("#keys button").nth(150).click()
    again.locator("#regions").hover()
    assert "90% region: warming up" in again.inner_text("#readout")


def test_ten_classes_have_their_miss_rates_and_the_set_size(browse, tmp_path):
    rng = random.Random(0)
    rows = [{"x": seq % 10 + rng.gauss(0, 0.6), "y": f"c{seq % 10}"} for seq in rng.sample(range(2000), 2000)]
    result = replayed(tmp_path, rows, target="y", task="classification")
    page, level = browse(result.report), result.summary["levels"][0]
    assert page.inner_text("#levels td:nth-child(3)") == f"{level['mean_size']:.4g}"
    scored, missed = Counter(), 0
    for row in page.locator("#classes tbody tr").all_inner_texts():
        name, count, rate = row.split("\t")
        scored[name], missed = int(count), missed + int(count) * float(rate[:-1]) / 100
    assert len(scored) == 10 and scored.total() == level["scored"]
    assert missed / scored.total() == pytest.approx(level["error_rate"], abs=1e-3)


@pytest.mark.parametrize(
    ("options", "readout"),
    [
        ({"target": "y", "settings": {"conformal.side": "upper"}}, r"90% region: −∞ to \d"),
        ({"task": "anomaly"}, r"score \S+\n(not )?flagged"),
    ],
)
def test_one_sided_regions_and_anomalies_are_drawn_as_such(browse, tmp_path, options, readout):
    rng = random.Random(0)
    rows = [{"p": 5 + rng.random(), "y": rng.gauss(5, 1)} for _ in range(600)]
    page = browse(replayed(tmp_path, rows, prediction="p", **options).report)
    page.locator("#regions").hover()
    assert re.search(readout, page.inner_text("#readout"))


def test_hostile_keys_classes_and_fields_stay_text_also_in_a_notebook(browse, tmp_path):
    rng = random.Random(0)
    rows = [
        {
            "k": [HOSTILE, MARKUP][seq % 2],
            HOSTILE: rng.random() + (seq > 800),
            MARKUP: rng.choice([HOSTILE, MARKUP]),
        }
        for seq in range(1200)
    ]
    page = browse(replayed(tmp_path, rows, target=MARKUP, key="k", task="classification")._repr_html_())
    frame = page.frame_locator("iframe")
    for key in HOSTILE, MARKUP:
        frame.get_by_role("button", name=key).click()
        expect(frame.locator("#over-time h2")).to_have_text(f"Over time: {key}")
    assert set(frame.locator("#classes td:first-child").all_inner_texts()) == {HOSTILE, MARKUP}
    assert "input_drift" in frame.locator("#incidents").inner_text()
    assert frame.locator("#p-values svg svg, #risk svg svg, #roc svg svg").count() == 3
    assert frame.locator("main :is(img, script, a)").count() == 0
