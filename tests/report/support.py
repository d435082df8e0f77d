"""Reports from made-up outputs, which come far faster than an engine's."""

import json
import re
from contextlib import closing

from streamcp.conformal import Outcome
from streamcp.conformal.prediction import Prediction
from streamcp.conformal.regions import Intervals
from streamcp.conformal.score_row import row_of
from streamcp.engine import Settings
from streamcp.engine.events import ALERTS, OUTCOMES, OutcomeEvent, Output
from streamcp.engine.results import Results
from streamcp.monitors.alerts import SEVERITY_OF, Alert, resolved
from streamcp.report.collector import Collector
from streamcp.report.page import render
from streamcp.summary.summary import Summary

ISSUED = Prediction(0.0, (Intervals(0.1, ((-1.0, 1.0),), False),), False, 0)


def outcome(key, seq, y):
    return Output(OUTCOMES, OutcomeEvent(str(seq), key, seq, y, abs(y), None, (0.1,) * (abs(y) > 1)))


def results_of(outputs):
    results = Results((0.1,))
    for output in outputs:
        results.channels[output.channel].append(output.event)
        results.order.append(output.channel)
    for event in results.outcomes:
        scored = Outcome(
            event.seq, event.y, event.score, missed=event.missed, residual=event.y, prediction=ISSUED
        )
        results.score_rows += row_of(scored, (0.1,))
    results.outcome_keys = [event.key for event in results.outcomes]
    return results


def incident(key, start, end, kind="under_coverage", message="Too many."):
    name = f"{kind}{start}"
    alert = Alert(name, key, kind, "firing", SEVERITY_OF[kind], start + 1, start, None, 0.1, 0.5, message)
    return [Output(ALERTS, alert), Output(ALERTS, resolved(alert, end, "back_to_normal"))]


def missing_one_in(period, count=1000, key=None):
    return [outcome(key, seq, 0.5 if seq % period else 2.0) for seq in range(count)]


VERDICTS = {
    "not_judged": ([], "The promise cannot be judged."),
    "kept": (missing_one_in(9), "The promise was kept."),
    "kept_with_warnings": (
        missing_one_in(10) + incident(None, 5, 50, "bias"),
        "The promise was kept, but there is something to look at.",
    ),
    "recovered": (
        missing_one_in(10) + incident(None, 5, 50),
        "The promise was broken for a time, and has recovered.",
    ),
    "broken": (missing_one_in(5), "The promise was not kept."),
}


def page_of(batches, **fields):
    settings = Settings.from_dict({"fields": {"target": "y", **fields}, "monitor": {"stride": 2}})
    summary, collector = Summary(settings), Collector(settings, lambda key: {"bias": 0.25})
    with closing(collector):
        for results in collector.watching(map(results_of, batches)):
            summary.add(results)
        return render(collector, summary, "log").decode()


def data_of(page):
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page)[1])
