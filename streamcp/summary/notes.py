"""What a replay has to say beside its verdict, in the same words in the terminal and in the report."""

from collections.abc import Iterator
from typing import Any

from streamcp.monitors.alerts import SEVERITIES, Alert, percent
from streamcp.summary.summary import Summary
from streamcp.summary.verdict import promised
from streamcp.text import shown

MOST_LISTED = 10
FEWEST_MISSES = 20  # that a group should have had, for its rate to say much
_COUNTERS = {
    "expired": "predictions waited longer than labels.wait for a label",
    "defaulted": "predictions got labels.default, as no label came within labels.wait",
    "not_held": "predictions were given up without a label, the oldest first, as labels.max_pending was reached",
    "labels_unmatched": "labels found no prediction",
    "keys_expired": "keys were dropped, as they were idle for longer than limits.key_idle",
    "values_dropped": "values of features were left out, as they were of the wrong type or past a limit",
    "challenger_values_skipped": "predictions of challengers were missing or unusable, and were left out",
    "quantiles_crossed": "predictions had their lower quantile above the upper, so the two were swapped",
    "spreads_zero": "predictions had a spread of zero or less, and got a width learnt for those",
    "spreads_missing": "predictions lacked their spread, and got the usual width",
}


def notes(summary: Summary, figures: dict[str, Any]) -> Iterator[str]:
    if point := figures["point"]:
        is_accuracy = point["measure"] == "accuracy"
        overall, lately = (
            f"{point[span]:{'.1%' if is_accuracy else '.4g'}}" for span in ("overall", "lately")
        )
        how = (
            f"The likeliest class was right {overall} of the time"
            if is_accuracy
            else f"The point prediction was off by {overall} on average"
        )
        yield f"{how}, and {lately} in the last {point['lately_scored']:,} labels."
    for level in figures["levels"]:
        if count := level["unbounded"]:
            yield f"{count:,} regions at {100 * level['epsilon']:g}% were unbounded, so cannot miss; sizes omit them."
    yield from _fitted(figures)
    yield from _rollout(figures)
    if summary.settings.costs.threshold is not None and not (figures["binary"] or {}).get("decisions"):
        yield "No decisions were costed: that needs labels of two classes, one of them model.positive."
    for reason, count in summary.rejections.most_common():
        first = summary.first_rejections[reason]
        place = first.position + f" of {first.topic}" * bool(first.topic)
        # A model's own words may quote any field.
        said = "rejected.jsonl has what the model raised" if reason == "model_error" else first.message
        yield f"{count:,} rejected as {reason}, first at position {place}: {said}"
    if summary.na_labels:
        yield f"NA was taken as a class, in {summary.na_labels:,} labels. If it means no label, pass --missing NA."
    for counter, meaning in _COUNTERS.items():
        if summary.counters[counter]:
            yield f"{summary.counters[counter]:,} {meaning}."
    if clocks := figures["clock_inputs"]:
        yield f"These inputs are clocks, so their change is not taken for drift: {', '.join(clocks)}."
    if share := (figures["fleet"] or {}).get("unbounded_share"):
        yield f"{share:.1%} of the keys are still warming up: their regions are unbounded, and cannot miss."
    if hint := figures["stride_hint"]:
        whose = "" if hint["key"] is None else f" for {hint['key']}"
        others = f", one of {hint['keys']:,} such keys" if hint["keys"] > 1 else ""
        yield (
            f"Successive errors are strongly correlated ({hint['autocorrelation']:.2f}{whose}{others}), "
            f"for about {hint['stride']:,} events. The monitors allow for that, and so see a mild change later."
        )


def _fitted(figures: dict[str, Any]) -> Iterator[str]:
    for level, epsilon in enumerate(own["epsilon"] for own in figures["levels"]):
        groups = [(part["levels"][level], part["group"][:60]) for part in figures.get("groups", ())]
        if rates := [
            (own["error_rate"], name) for own, name in groups if own["scored"] * epsilon >= FEWEST_MISSES
        ]:
            low, high = (f"{rate:.1%} ({name})" for rate, name in (min(rates), max(rates)))
            yield f"At {percent(epsilon)}, the larger groups missed from {low} to {high}."
    for part in figures.get("classes", ())[:MOST_LISTED]:
        if (own := part["levels"][0])["scored"]:
            missed = f"{own['error_rate']:.2%} of the class {shown(part['class'])}"
            yield f"Sets missed {missed}, against a promised {percent(promised(own))}."
    if rows := figures.get("quantiles", ())[:MOST_LISTED]:
        shares = ", ".join(f"{row['below']:.1%} for {row['quantile']:g}" for row in rows)
        yield f"The share of labels at or below each quantile was {shares}."
    for row in figures.get("thresholds", ())[:MOST_LISTED]:
        yield "{observed:.1%} of labels were above {threshold:g}, against a forecast {forecast:.1%}.".format_map(
            row
        )
    if count := figures.get("borrowed"):
        yield f"{count:,} predictions had regions borrowed from the prior."
    if own := figures.get("automation"):
        yield f"{own['share']:.1%} of the events were marked as automated, at a target of {percent(own['target'])}."
        if own["scored"]:
            yield "Their likeliest class was wrong {error_rate:.2%} of the time, by {scored:,} labels.".format_map(
                own
            )


def _rollout(figures: dict[str, Any]) -> Iterator[str]:
    def fared(part: dict[str, Any]) -> str:
        level = part["levels"][0]
        size = "" if level["mean_size"] is None else f", at a mean size of {level['mean_size']:.4g}"
        return (
            f"missed {level['error_rate']:.1%} of {level['scored']:,} labels{size}"
            if level["scored"]
            else "is warming up"
        )

    versions = figures.get("versions", ())
    for part in versions[-MOST_LISTED:] if len(versions) > 1 else ():
        yield f"Version {shown(part['version'])} {fared(part)}."
    for part in figures.get("challengers", ()):
        losses = "Its mean loss was {mean_loss:.4g} against the champion's {champion_loss:.4g}: {verdict}.".format_map(
            part
        )
        yield f"The challenger {shown(part['challenger'])} {fared(part)}. {losses}"


def first_alerts(summary: Summary) -> Iterator[tuple[str, Alert]]:
    """The first alert of each kind, gravest first, with a heading."""
    for alert in sorted(summary.first_alerts.values(), key=lambda alert: -SEVERITIES.index(alert.severity)):
        count = summary.incidents[alert.kind]
        first = f" ({count:,} times), first" if count > 1 else ""
        key = "" if alert.key is None else f" for {alert.key}"
        place = " over all keys" if alert.scope == "fleet" else f"{key} at event {alert.seq:,}"
        yield f"{alert.severity}: {alert.kind}{first}{place}", alert
