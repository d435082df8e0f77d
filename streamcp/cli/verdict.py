"""How a replay ends: a summary for people, and an exit status."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from streamcp.cli import ALERTED
from streamcp.engine import Refused, Settings
from streamcp.engine.values import printable
from streamcp.logs.summary import Summary
from streamcp.monitors.alerts import SEVERITIES
from streamcp.report.page import FILE_NAME

MOST_KEYS, MOST_NAMES = 10, 30
_STYLES = {"info": "cyan", "warning": "yellow", "critical": "bold red"}
_COUNTERS = {
    "expired": "predictions waited longer than labels.wait for a label",
    "defaulted": "predictions got labels.default, as no label came within labels.wait",
    "not_held": "predictions were not held for a label, as labels.max_pending was reached",
    "labels_unmatched": "labels found no prediction",
    "keys_expired": "keys were dropped, as they were idle for longer than limits.key_idle",
}


def conclude(summary: Summary, out: Path, fail_on: str | None) -> int:
    figures = summary.figures()
    # A row with a late label can be rejected twice, so rejections alone may overstate the loss.
    if figures["rejected"] > summary.records / 2 >= figures["labelled"]:
        reason, count = summary.rejections.most_common(1)[0]
        raise Refused(
            f"most of the {summary.records:,} records were rejected, {count:,} of them as {reason}: "
            f"{printable(summary.first_rejections[reason].message)}. See {out / 'rejected.jsonl'}"
        )
    _show(summary, figures, out)
    if fail_on and summary.alerted(fail_on):
        print(f"streamcp: an alert reached --fail-on {fail_on}", file=sys.stderr)
        return ALERTED
    return 0


def _show(summary: Summary, figures: dict[str, Any], out: Path) -> None:
    # Keys and messages are the user's text, so nothing in them is markup.
    console = Console(markup=False, emoji=False, highlight=False)

    def say(text: str, style: str | None = None) -> None:
        encodable = printable(text).encode(console.encoding, "replace").decode(console.encoding)
        console.print(encodable, style=style, soft_wrap=True)

    counts = "{records:,} records: {predictions:,} predicted, {labelled:,} labelled, {rejected:,} rejected"
    say(counts.format_map(figures), "bold")
    for line in _fields(figures["fields"]):
        say(line)
    for warning in figures["warnings"]:
        say(f"Warning: {warning}.", "yellow")
    if figures["scored"]:
        console.print("", _table(figures, summary.settings.classifies, console.encoding), "")
    elif figures["labelled"]:
        say(
            f"Too few labels to get past warm-up, so there is no error rate to show. {_warm_up(summary.settings)}"
        )
    elif summary.settings.joined and not figures["predictions"]:
        say("Nothing was predicted: with joined labels, a record that has a target is a label. Try --delay.")
    else:
        say(f"No prediction got a label ({summary.settings.fields.target}), so there is no error rate.")
    for note in _notes(summary, figures):
        say(note)
    say(f"Alerts: {figures['alerts']:,} opened, {figures['alerts_open']:,} still open", "bold")
    for alert in sorted(summary.first_alerts.values(), key=lambda alert: -SEVERITIES.index(alert.severity)):
        count = summary.incidents[alert.kind]
        first = f" ({count:,} times), first" if count > 1 else ""
        key = "" if alert.key is None else f" for {alert.key}"
        say(f"  {alert.severity}: {alert.kind}{first}{key} at event {alert.seq:,}", _STYLES[alert.severity])
        say(f"    {alert.message}")
    say(f"Results are in {out}")
    say(f"Open the report in a browser: {out / FILE_NAME}", "bold")


def _warm_up(settings: Settings) -> str:
    epsilon = min(settings.conformal.levels)
    where = " in each key" * bool(settings.fields.key) + " for each Mondrian category" * bool(
        settings.conformal.mondrian
    )
    kept = f", and model.window keeps {settings.model.window:,}" * settings.exact
    return f"At {100 * epsilon:g}% it takes {math.ceil(1 / epsilon) - 1:,} labels{where}{kept}."


def _fields(fields: list[dict[str, Any]]) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for field in sorted(fields, key=lambda field: (field["role"] != "target", field["role"] == "ignored")):
        kind = f" ({field['type']})" if field["type"] else ""
        groups.setdefault(field["role"] + kind, []).append(field["name"] or "(unnamed)")
    for group, names in groups.items():
        more = f", and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
        yield f"  {group}: {', '.join(names[:MOST_NAMES])}{more}"


def _table(figures: dict[str, Any], classifies: bool, encoding: str) -> Table:
    keys = sorted(figures["keys"], key=lambda key: -key["scored"])[:MOST_KEYS]
    table = Table(*["key"] * bool(keys), box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    sizes = ["mean set size"] if classifies else ["mean width", "interval score"]
    for heading in ("scored", "promised error", "observed error", *sizes):
        table.add_column(heading, justify="right")
    parts: list[dict[str, Any]] = [figures | {"key": "(all)"}, *keys]
    for part in parts:
        name = printable(part["key"] or "(none)").encode(encoding, "replace").decode(encoding)
        for level in part["levels"] if part["scored"] else ():
            rates = f"{100 * level['epsilon']:g}%", f"{level['error_rate']:.2%}"
            sizes = [_number(level[size]) for size in ("mean_size", "interval_score") if size in level]
            table.add_row(*[name] * bool(keys), f"{part['scored']:,}", *rates, *sizes)
    return table


def _notes(summary: Summary, figures: dict[str, Any]) -> Iterator[str]:
    if len(figures["keys"]) > MOST_KEYS:
        yield f"summary.json has all {len(figures['keys']):,} keys."
    for level in figures["levels"]:
        if count := level["unbounded"]:
            yield f"{count:,} regions at {100 * level['epsilon']:g}% were unbounded; sizes omit them."
    yield from _two_classes(summary, figures["binary"])
    for reason, count in summary.rejections.most_common():
        first = summary.first_rejections[reason]
        yield f"{count:,} rejected as {reason}, first at position {first.position}: {first.message}"
    for counter, meaning in _COUNTERS.items():
        if summary.counters[counter]:
            yield f"{summary.counters[counter]:,} {meaning}."
    if hint := figures["stride_hint"]:
        whose = "" if hint["key"] is None else f" for {hint['key']}"
        others = f", one of {hint['keys']:,} such keys" if hint["keys"] > 1 else ""
        yield (
            f"Successive errors are strongly correlated ({hint['autocorrelation']:.2f}{whose}{others}), "
            f"which raises alerts by itself. If forecasts overlap in time, try --set monitor.stride={hint['stride']}"
        )


def _two_classes(summary: Summary, binary: dict[str, Any] | None) -> Iterator[str]:
    if binary:
        yield (
            f'With "{binary["positive"]}" as the positive class: AUC {_number(binary["auc"])}, '
            f"log loss {_number(binary['log_loss'])}, square loss {_number(binary['square_loss'])}."
        )
    if costs := binary and binary["decisions"]:
        yield (
            f"Decisions cost {_number(costs['mean_cost'])} an event; recalibrated, "
            f"{_number(costs['recalibrated_cost'])} at best. "
            f"The log loss bounds the gap by {_number(costs['regret_bound'])}."
        )
    elif summary.settings.costs.threshold is not None:
        yield "No decisions were costed: that needs labels of two classes, one of them model.positive."


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if 1e4 <= value < 1e12 else f"{value:.4g}"
