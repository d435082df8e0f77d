"""The page itself: a template, with the data, the styles and the scripts inlined."""

from collections.abc import Iterable, Iterator
from importlib import resources
from math import isfinite
from typing import Any

import jinja2
import msgspec
import numpy as np

from streamcp.monitors.alerts import percent
from streamcp.report.collector import LEAST_EVIDENCE, Collector
from streamcp.report.fleet import picture
from streamcp.report.judgement import Standing, worst_first
from streamcp.report.steps import most_steps
from streamcp.report.timelines import Timelines
from streamcp.report.wording import clipped, key_name
from streamcp.settings import Settings
from streamcp.settings.sections import names
from streamcp.summary.notes import first_alerts, notes
from streamcp.summary.summary import Summary
from streamcp.summary.verdict import HEADLINES, chance_of_misses, promised
from streamcp.text import printable

FILE_NAME = "report.html"
MOST_CHARTED, MOST_CLASSES = 1000, 40
MOST_PARTS = 200  # of each kind
_SCRIPTS = ("plot.js", "steps.js", "timeline.js", "fleet.js", "page.js")
_CHART_BYTES, _TABLE_BYTES = 3_000_000, 1_000_000


def render(collector: Collector, summary: Summary, source: str) -> bytes:
    figures, settings = summary.figures(), summary.settings
    standings = worst_first(collector, figures)
    drawable = [standing.key for standing in standings if standing.key in collector.keys][:MOST_CHARTED]
    charts = _within(Timelines(collector, drawable), _CHART_BYTES) if drawable else []
    charted = {key: index for index, key in enumerate(drawable[: len(charts)])}
    rows = (_row(standing, charted.get(standing.key)) for standing in standings if figures["keys"])
    data = {
        "target": "anomalies" if collector.flags else clipped(settings.fields.target, 40),
        "flags": collector.flags,
        "open_end": _open_end(settings),
        "epsilons": collector.epsilons,
        "least_evidence": LEAST_EVIDENCE,
        "charts": charts,
        "keys": _within(rows, _TABLE_BYTES),
        "fleet": picture(collector, drawable) if len(drawable) > 1 and figures["scored"] else None,
        "p_values": collector.p_values.tolist(),
        "binary": figures["binary"]
        and figures["binary"] | {"positive": clipped(figures["binary"]["positive"])},
    }
    assets = resources.files("streamcp.report") / "assets"
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"percent": percent, "printable": printable, "promised": promised}
    template = environment.from_string((assets / "report.html.jinja").read_text("utf-8"))
    return template.render(
        source=clipped(source, 120),
        key_fields=clipped(", ".join(names(settings.fields.key))),
        size="Mean set size" if settings.classifies else "Mean width",
        most_steps=most_steps(len(collector.epsilons)),
        figures=figures,
        headline=HEADLINES[figures["verdict"]],
        notes=list(notes(summary, figures)),
        alerts=list(first_alerts(summary)),
        parts=[
            (kind, part)
            for kind in ("version", "challenger", "group")
            for part in sorted(figures.get(f"{kind}s", ()), key=chance_of_misses)[:MOST_PARTS]
        ],
        classes=list(_classes(collector)),
        all_classes=len(collector.classes),
        data=data,
        json=_json(data).decode(),
        style=(assets / "report.css").read_text("utf-8"),
        script="\n".join((assets / name).read_text("utf-8") for name in _SCRIPTS),
    ).encode()


def _open_end(settings: Settings) -> str | None:
    """Of one-sided regions, unless a bound closes it."""
    side, (low, high) = settings.conformal.side, settings.conformal.bounds or (None, None)
    end, bound = ("lower", low) if side == "upper" else ("upper", high)
    return end if side != "both" and (bound is None or not isfinite(bound)) else None


def _json(value: object) -> bytes:
    """JSON that cannot end its script element."""
    return msgspec.json.encode(value).replace(b"<", b"\\u003c")


def _within(items: Iterable[object], room: int) -> list[object]:
    kept: list[object] = []
    for item in items:
        room -= len(_json(item)) + 1
        if room < 0 and kept:
            break
        kept.append(item)
    return kept


def _row(standing: Standing, chart: int | None) -> list[object]:
    levels = [
        [value and float(f"{value:.4g}") for value in (level["error_rate"], level["mean_size"])]
        for level in standing.figures["levels"]
    ]
    counts = standing.figures["scored"], levels, standing.lapses, standing.incidents
    return [key_name(standing.key), chart, int(standing.too_many), *counts]


def _classes(collector: Collector) -> Iterator[tuple[str, int, list[Any]]]:
    """The commonest, each with its count and its miss rate at each level."""
    labels, counts = list(collector.classes), collector.by_class
    for index in np.argsort(-counts.max(axis=0), kind="stable")[:MOST_CLASSES]:
        rates = [missed / seen if seen else None for seen, missed in counts[:, index].reshape(-1, 2).tolist()]
        yield clipped(labels[index]), int(counts[:, index].max()), rates
