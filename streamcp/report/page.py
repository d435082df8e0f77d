"""The page itself: a template, with the data, the styles and the chart library inlined."""

from collections.abc import Iterable
from importlib import resources
from importlib.util import find_spec, module_from_spec
from typing import Any

import jinja2
import msgspec
import numpy as np

from streamcp.monitors.alerts import percent
from streamcp.report.collector import Collector
from streamcp.report.judgement import Standing, worst_first
from streamcp.report.series import series
from streamcp.report.wording import clipped, key_name
from streamcp.settings.sections import names
from streamcp.summary.notes import first_alerts, notes
from streamcp.summary.summary import Summary
from streamcp.summary.verdict import HEADLINES, chance_of_misses
from streamcp.text import printable

FILE_NAME = "report.html"
MOST_CHARTED = 50
MOST_CLASSES = 40
MOST_PARTS = 200  # of each kind
# With the chart library's 5 MB, these keep the page under 10 MB.
_CHART_BYTES, _TABLE_BYTES = 3_000_000, 1_200_000


def render(collector: Collector, summary: Summary, source: str) -> bytes:
    figures, settings = summary.figures(), summary.settings
    standings = worst_first(collector, figures)
    drawable = [standing.key for standing in standings if standing.key in collector.keys][:MOST_CHARTED]
    charts = _within((series(collector, key) for key in drawable), _CHART_BYTES)
    charted = {key: index for index, key in enumerate(drawable[: len(charts)])}
    rows = (_row(standing, charted.get(standing.key)) for standing in standings if figures["keys"])
    data = {
        "target": "anomalies" if collector.flags else clipped(settings.fields.target, 40),
        "flags": collector.flags,
        "epsilons": collector.epsilons,
        "charts": charts,
        "keys": _within(rows, _TABLE_BYTES),
        "p_values": collector.p_values.tolist(),
        "classes": _classes(collector),
        "binary": figures["binary"]
        and figures["binary"] | {"positive": clipped(figures["binary"]["positive"])},
    }
    own = resources.files("streamcp.report")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = percent
    environment.filters["printable"] = printable
    template = environment.from_string((own / "report.html.jinja").read_text("utf-8"))
    return template.render(
        source=clipped(source, 120),
        key_fields=clipped(", ".join(names(settings.fields.key))),
        classifies=settings.classifies,
        figures=figures,
        headline=HEADLINES[figures["verdict"]],
        notes=list(notes(summary, figures)),
        alerts=list(first_alerts(summary)),
        parts=[
            (kind, part)
            for kind in ("version", "challenger", "group")
            for part in sorted(figures.get(f"{kind}s", ()), key=chance_of_misses)[:MOST_PARTS]
        ],
        data=data,
        json=_json(data).decode(),
        style=(own / "report.css").read_text("utf-8"),
        script=(own / "report.js").read_text("utf-8"),
        plotly=_plotly(),
    ).encode()


def _plotly() -> str:
    # A module that is never run is enough to find the package's files.
    if (spec := find_spec("plotly")) is None:
        raise FileNotFoundError("the report needs the plotly package, which is not installed")
    return (resources.files(module_from_spec(spec)) / "package_data" / "plotly.min.js").read_text("utf-8")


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
    rates = [level["error_rate"] and round(level["error_rate"], 5) for level in standing.figures["levels"]]
    counts = standing.figures["scored"], rates, standing.lapses, standing.incidents
    return [key_name(standing.key), chart, int(standing.too_many), *counts]


def _classes(collector: Collector) -> dict[str, Any] | None:
    if not collector.classes:
        return None
    labels, counts = list(collector.classes), collector.by_class
    shown = np.argsort(-counts.max(axis=0), kind="stable")[:MOST_CLASSES]
    return {
        "total": len(labels),
        "names": [clipped(labels[index], 30) for index in shown],
        "counts": counts.max(axis=0)[shown].tolist(),
        "rates": (counts[1::2, shown] / np.maximum(counts[::2, shown], 1)).tolist(),
    }
