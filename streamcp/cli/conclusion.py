"""How a replay ends: a summary for people, and an exit status."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from streamcp.cli import ALERTED
from streamcp.errors import Refused
from streamcp.report.page import FILE_NAME
from streamcp.summary.notes import first_alerts, notes
from streamcp.summary.summary import Summary
from streamcp.summary.verdict import FAILING, HEADLINES
from streamcp.text import printable

MOST_KEYS, MOST_NAMES = 10, 30
_HEADINGS = {
    "regression": ("promised error", "observed error", "mean width", "interval score"),
    "classification": ("promised error", "observed error", "mean set size"),
    "anomaly": ("promised false alarms", "flagged"),
}
_STYLES = {"info": "cyan", "warning": "yellow", "critical": "bold red"}
_VERDICT_STYLES = {"kept": "bold green", "broken": "bold red"}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with status 1


def conclude(summary: Summary, out: Path, fail_on: str | None, format: str) -> int:
    figures = summary.figures()
    for refusal in refusals(summary, figures):
        raise Refused(f"{refusal}. See {out / f'rejected.{format}'}")
    _show(summary, figures, out)
    if fail_on and summary.alerted(fail_on):
        print(f"streamcp: an alert reached --fail-on {fail_on}", file=sys.stderr)
    elif fail_on and figures["verdict"] in FAILING:
        print(f"streamcp: the verdict is {figures['verdict']}, which fails --fail-on", file=sys.stderr)
    else:
        return 0
    return ALERTED


def refusals(summary: Summary, figures: dict[str, Any]) -> Iterator[str]:
    yield from summary.misfits()
    rejections, first = summary.rejections, summary.first_rejections
    # A row with a late label can be rejected twice, so rejections alone may overstate the loss.
    if (
        summary.losses.total()
        > summary.records / 2
        >= figures["scored" if summary.settings.flags_anomalies else "labelled"]
    ):
        reason, count = rejections.most_common(1)[0]
        most = f"most of the {summary.records:,} records were rejected"
        yield f"{most}, {count:,} of them as {reason}: {first[reason].message}"


def _show(summary: Summary, figures: dict[str, Any], out: Path) -> None:
    # Keys and messages are the user's text, so nothing in them is markup.
    console = _Console(markup=False, emoji=False, highlight=False)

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
        console.print("", _table(figures, summary.settings.model.task, console.encoding), "")
    if len(figures["keys"]) > MOST_KEYS:
        say(f"summary.json has all {len(figures['keys']):,} keys.")
    for note in (*_two_classes(figures["binary"]), *notes(summary, figures)):
        say(note)
    say(f"Alerts: {figures['alerts']:,} opened, {figures['alerts_open']:,} still open", "bold")
    for heading, alert in first_alerts(summary):
        say(f"  {heading}", _STYLES[alert.severity])
        say(f"    {alert.message}")
    verdict = figures["verdict"]
    say(f"Verdict: {verdict}. {HEADLINES[verdict]}", _VERDICT_STYLES.get(verdict, "bold yellow"))
    for reason in figures["verdict_reasons"]:
        say(f"  {reason}")
    say(f"Results are in {out}")
    say(f"Open the report in a browser: {out / FILE_NAME}", "bold")


def _fields(fields: list[dict[str, Any]]) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for field in sorted(fields, key=lambda field: (field["role"] != "target", field["role"] == "ignored")):
        kind = f" ({field['type']})" if field["type"] else ""
        groups.setdefault(field["role"] + kind, []).append(field["name"] or "(unnamed)")
    for group, names in groups.items():
        more = f", and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
        yield f"  {group}: {', '.join(names[:MOST_NAMES])}{more}"


def _table(figures: dict[str, Any], task: str, encoding: str) -> Table:
    keys = sorted(figures["keys"], key=lambda key: -key["scored"])[:MOST_KEYS]
    table = Table(*["key"] * bool(keys), box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for heading in ("scored", *_HEADINGS[task]):
        table.add_column(heading, justify="right")
    parts: list[dict[str, Any]] = [figures | {"key": "(all)"}, *keys]
    for part in parts:
        name = printable(part["key"] or "(none)").encode(encoding, "replace").decode(encoding)
        for level in (level for level in part["levels"] if level["scored"]):
            rates = f"{100 * level['epsilon']:g}%", f"{level['error_rate']:.2%}"
            sizes = [
                _number(level[size])
                for size in ("mean_size", "interval_score")
                if size in level and task != "anomaly"
            ]
            table.add_row(*[name] * bool(keys), f"{level['scored']:,}", *rates, *sizes)
    return table


def _two_classes(binary: dict[str, Any] | None) -> Iterator[str]:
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


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if 1e4 <= value < 1e12 else f"{value:.4g}"
