"""The one verdict on a replay, which the terminal, summary.json and the report all give."""

import math
from collections.abc import Collection, Iterator
from typing import Any

from msgspec import Struct
from scipy.special import bdtrc

from streamcp.monitors.alerts import Alert, percent
from streamcp.monitors.unjudged import PLAINLY, material_share, one_class_message, selection_message
from streamcp.settings import Settings
from streamcp.summary.labelling import SIGNIFICANCE, Unlabelled
from streamcp.summary.lapses import Lapse, Lapses
from streamcp.text import shown

HEADLINES = {
    "kept": "The promise was kept.",
    "kept_with_warnings": "The promise was kept, but there is something to look at.",
    "recovered": "The promise was broken for a time, and has recovered.",
    "broken": "The promise was not kept.",
    "not_judged": "The promise cannot be judged.",
}
FAILING = ("broken", "not_judged")
MOST_LAPSES = 3  # that the reasons spell out
SILENT_SHARE = 0.1  # of predictions; real sensors are down for a hundredth of their time at a stretch
# Half of what makes an alert, since a whole log is looked at once, and one cohort after another many times.
SELECTION = PLAINLY / 2


class Blindness(Struct):
    """What the error rate does not cover."""

    settings: Settings
    lost_records: int
    lost_labels: int
    """In inline mode, with their rows."""
    unmatched: int
    """Labels that still wait for an example."""
    unlabelled: Unlabelled
    classes: list[str]
    misfits: list[str]


def judge(
    figures: dict[str, Any], blindness: Blindness, first_alerts: dict[str, Alert], lapses: Lapses
) -> dict[str, Any]:
    """`verdict`, `verdict_reasons` and `judged_share`, from the other figures of summary.json."""
    events = (
        figures["predictions"]
        + blindness.lost_records
        + blindness.lost_labels * (not blindness.settings.joined)
    )
    share = min(1.0, figures["scored"] / max(1, min(events, figures["records"])))
    if blindness.settings.flags_anomalies:
        verdict, reasons = _on_flags(figures, list(_cautions(figures, blindness, first_alerts)))
        return {"verdict": verdict, "verdict_reasons": reasons, "judged_share": share}
    blind, excess = list(_blind(figures, blindness)), list(_excess(figures))
    cautions = list(_cautions(figures, blindness, first_alerts))
    if blind:
        verdict = "not_judged"
    elif lapses.open or (excess and not _is_past(figures, lapses)):
        verdict = "broken"
    else:
        verdict = "recovered" if lapses.count else "kept_with_warnings" if cautions else "kept"
    reasons = [
        *blind,
        *_told(
            lapses.open.values(),
            "It is broken now",
            ". Do not rely on those regions until the cause is found.",
        ),
        *_told(lapses.ended, "It was broken", ". Check what was decided on the regions then."),
        *_rates(figures, within_chance=not excess),
        *excess,
    ]
    if figures["scored"]:
        reasons += [*cautions, f"This rests on {percent(share)} of the records."]
    return {"verdict": verdict, "verdict_reasons": reasons, "judged_share": share}


def _told(lapses: Collection[Lapse], start: str, advice: str) -> Iterator[str]:
    if shown := sorted(lapses, key=lambda lapse: lapse.page.scope != "fleet")[:MOST_LAPSES]:
        more = f"; and {counted(len(lapses) - len(shown), 'more time')}" * (len(lapses) > len(shown))
        yield f"{start}{',' * (shown[0].end is None)} {'; '.join(map(str, shown))}{more}{advice}"


def _is_past(figures: dict[str, Any], lapses: Lapses) -> bool:
    """Whether the misses beyond chance can be put down to pages that have ended."""
    unpaged = [key for key in _failed_keys(figures) if key["key"] not in lapses.paged]
    return (
        bool(lapses.count)
        and (lapses.of_fleet > 0 or not unpaged)
        and chance_of_misses(lapses.lately()) >= SIGNIFICANCE
    )


def _failed_keys(figures: dict[str, Any]) -> list[dict[str, Any]]:
    # Among many keys some are unlucky, so they share the significance.
    return [key for key in figures["keys"] if chance_of_misses(key) < SIGNIFICANCE / len(figures["keys"])]


def _on_flags(figures: dict[str, Any], cautions: list[str]) -> tuple[str, list[str]]:
    """Without labels, the flags only bound the false alarms from above."""
    if not figures["scored"]:
        return "not_judged", ["Too few events came to get past warm-up."]
    level = figures["levels"][0]
    rate = (
        f"{percent(level['error_rate'])} of {counted(level['scored'], 'event')} were flagged, against a promised "
        f"{percent(level['epsilon'])} of false alarms."
    )
    if chance_of_misses(figures) < SIGNIFICANCE:
        return "not_judged", [rate, "Only labels could tell whether the rest are anomalies.", *cautions]
    return "kept_with_warnings" if cautions else "kept", [rate, *cautions]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def chance_of_misses(part: dict[str, Any]) -> float:
    """The chance of so many misses or more under the promise, at the worst ε, allowing for their number."""
    levels = [level for level in part["levels"] if level["scored"]]
    return min(_tail(level, promised(level)) for level in levels) * len(levels) if levels else math.inf


def promised(level: dict[str, Any]) -> float:
    """Classes with error rates of their own move it from ε."""
    return float(level.get("promised", level["epsilon"]))


def _tail(part: dict[str, Any], rate: float) -> float:
    """Labels that were picked by chance say as much as a smaller number picked evenly."""
    count = round(part.get("effective_scored", part["scored"]))
    return float(bdtrc(round(part["error_rate"] * count) - 1, count, rate))


def _failed_parts(figures: dict[str, Any]) -> Iterator[str]:
    """The groups, classes, versions and automated events that missed more than chance explains."""
    for name, plural in (("group", "groups"), ("class", "classes"), ("version", "versions")):
        parts = figures.get(plural, ())
        failed = [part for part in parts if chance_of_misses(part) < SIGNIFICANCE / len(parts)]
        for part in sorted(failed, key=chance_of_misses)[:MOST_LAPSES]:
            yield f"The {name} {shown(part[name])} missed more than chance explains."
    if (own := figures.get("automation")) and own["scored"] and _tail(own, own["target"]) < SIGNIFICANCE:
        yield "The automated events were wrong more often than their target, by more than chance explains."


def _blind(figures: dict[str, Any], blindness: Blindness) -> Iterator[str]:
    settings, labelled, predictions = blindness.settings, figures["labelled"], figures["predictions"]
    material, lost = material_share(settings.conformal.levels), blindness.lost_records + blindness.lost_labels
    unlabelled = blindness.unlabelled
    yield from (f"The settings do not fit the log: {misfit}." for misfit in blindness.misfits)
    causes = ", ".join(figures["rejected_by_reason"]) or "labels.max_pending"
    if (share := min(1.0, lost / max(1, figures["records"]))) >= material:
        yield f"{percent(share)} of the records were rejected or lost ({causes}), and all could be misses."
    elif (share := blindness.lost_labels / max(1, labelled + blindness.lost_labels)) >= material:
        yield f"{percent(share)} of the labels were rejected or lost ({causes}), and all could be misses."
    # A log that is cut from a stream starts with labels that have no example, and leaves no prediction short of one.
    unmatched = min(blindness.unmatched, unlabelled.share * predictions if labelled else predictions)
    if (share := unmatched / max(1, labelled + unmatched)) >= material:
        yield f"{percent(share)} of the labels found no prediction. Check that they spell ids and keys as examples do."
    if not figures["scored"]:
        yield _nothing_scored(figures, settings)
        return
    if len(blindness.classes) == 1:
        yield one_class_message(labelled, blindness.classes[0])
    if unlabelled.selection >= SELECTION and not settings.labels.chance:
        yield selection_message(1 - unlabelled.share)
    if unlabelled.longest_run >= SILENT_SHARE:
        yield f"Labels stopped coming for {percent(unlabelled.longest_run)} of the predictions."
    if unlabelled.whole_groups >= SILENT_SHARE:
        yield "Whole keys or categories never got a label, and far more of them than chance explains."


def _nothing_scored(figures: dict[str, Any], settings: Settings) -> str:
    if figures["labelled"]:
        return (
            f"Too few labels came to get past warm-up. {_warm_up(settings, max(settings.conformal.levels))}"
        )
    if settings.joined and not figures["predictions"]:
        return (
            "Nothing was predicted: with joined labels, a record that has a target is a label. Try --delay."
        )
    if settings.labels.default is not None and figures["predictions"]:
        return "No prediction has come to the end of labels.wait, so neither class has been counted yet."
    return f"No prediction got a label ({settings.fields.target}), so there is no error rate."


def _warm_up(settings: Settings, epsilon: float) -> str:
    where = " in each key" * bool(settings.fields.key)
    where += " for each Mondrian category" * bool(settings.conformal.mondrian)
    kept = f", and model.window keeps {settings.model.window:,}" * settings.exact
    return f"At {100 * epsilon:g}% it takes {math.ceil(1 / epsilon) - 1:,} labels{where}{kept}."


def _rates(figures: dict[str, Any], within_chance: bool) -> Iterator[str]:
    for level in (level for level in figures["levels"] if level["scored"]):
        excused = ", which is within chance" * (within_chance and level["error_rate"] > promised(level))
        weighed = "each weighed by its chance of coming, " * ("effective_scored" in level)
        yield (
            f"Regions missed {percent(level['error_rate'])} of {counted(level['scored'], 'label')}, {weighed}"
            f"against a promised {percent(promised(level))}{excused}."
        )


def _excess(figures: dict[str, Any]) -> Iterator[str]:
    if chance_of_misses(figures) < SIGNIFICANCE:
        yield "That is more misses than chance explains."
    if failed := len(_failed_keys(figures)):
        yield f"{counted(failed, 'key')} of {len(figures['keys']):,} missed more than chance explains."
    yield from _failed_parts(figures)


def _cautions(figures: dict[str, Any], blindness: Blindness, first_alerts: dict[str, Alert]) -> Iterator[str]:
    for level in (level for level in figures["levels"] if not level["scored"]):
        warm_up = _warm_up(blindness.settings, level["epsilon"])
        yield f"The regions at {100 * level['epsilon']:g}% never warmed up, and are not judged. {warm_up}"
    if 2 * figures["scored"] < figures["labelled"]:
        yield "Most labels were for regions that were still warming up."
    if lost := blindness.lost_records + blindness.lost_labels:
        yield f"{counted(lost, 'record')} could not be used."
    if outside := figures["counters"].get("labels_out_of_bounds"):
        yield f"{counted(outside, 'label')} lay outside conformal.bounds, and so counted as missed."
    if blindness.unmatched:
        yield f"{counted(blindness.unmatched, 'label')} found no prediction."
    if blindness.unlabelled.whole_groups:
        yield "Some keys or categories never got a label."
    kinds = [kind for kind, alert in first_alerts.items() if alert.severity == "warning"]
    if kinds:
        yield f"The monitors warned of {', '.join(kinds)}."
    if figures["warnings"]:
        yield f"See the {counted(len(figures['warnings']), 'warning')} about the log or the settings."
