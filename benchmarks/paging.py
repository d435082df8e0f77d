"""What the person on call sees on real streams. Name any of the parts to run those alone."""

import sys
from collections import Counter
from functools import cache
from itertools import product

import numpy as np
from numpy.random import default_rng

from benchmarks.monitors import header, row
from benchmarks.streams import PRICE_MOVES, Stream, require_files
from streamcp.engine import Engine, Record, Settings
from streamcp.engine.models.linear import LinearClassifier
from streamcp.features import Features
from streamcp.ops.notifications import Notifications
from streamcp.records.record import SPLIT_EXAMPLE, SPLIT_LABEL

BIKE, ELECTRICITY, BEIJING = "bike_hour.csv.gz", "elec2.csv.gz", "beijing_pm25.csv"
SERIES = (
    (BIKE, "cnt"),
    (ELECTRICITY, "nswdemand"),
    ("nab_machine_temperature.csv.gz", "value"),
    (BEIJING, "TEMP"),
)
# No constant was chosen on these.
OTHER_SERIES = ((BIKE, "hum"), (ELECTRICITY, "nswprice"), (BEIJING, "pm2.5"), (BEIJING, "PRES"))
FLEETS = {
    "Beijing": (BEIJING, "DEWP", "TEMP", "PRES", "Iws"),
    "bike": (BIKE, "casual", "registered", "temp", "hum"),
}
DAY, DAYS, STALE_AFTER, CAUGHT_WITHIN = 86_400, 400, 300, 60
SERVED = {"target": "y", "prediction": "p"}


@cache
def series(file, column):
    stream = Stream(column, file, column)
    return np.array([y for _, y in stream.examples()]), np.array(stream.times())


def replay(rows, delay=0, epsilon=0.1, fields=SERVED, **tables):
    """Each row's label comes after `delay` more rows."""
    records = [Record(str(at), each) for at, each in enumerate(rows)]
    if delay:
        late = [Record(each.position, each.value, None, SPLIT_LABEL) for each in records]
        asked = [Record(each.position, each.value | {"y": None}, None, SPLIT_EXAMPLE) for each in records]
        pairs = zip(asked[delay:], late, strict=False)
        records = [*asked[:delay], *(each for pair in pairs for each in pair), *late[-delay:]]
        tables["labels"] = {"mode": "joined"}
    engine = Engine(Settings.from_dict({"fields": fields, "conformal": {"epsilon": epsilon}, **tables}))
    alerts, missed = [], []
    for start in range(0, len(records), 2048):
        results = engine.handle_many(records[start : start + 2048])
        assert not results.rejected, results.rejected[0]
        alerts += results.alerts
        missed += [bool(event.missed) for event in results.outcomes]
    return alerts, np.array(missed), engine


def opened(alerts, severity):
    return [a for a in alerts if a.severity == severity and a.is_opening]


def spans(alerts, end):
    """Each page's first and last seq."""
    ends = {alert.incident: alert.seq for alert in alerts if alert.status == "resolved"}
    return [(page.seq, ends.get(page.incident, end)) for page in opened(alerts, "critical")]


def stale_share(alerts, missed, epsilon):
    is_fine = np.convolve(missed, np.ones(STALE_AFTER))[: len(missed)] <= 1.2 * epsilon * STALE_AFTER
    return sum(is_fine[first + STALE_AFTER : last].sum() for first, last in spans(alerts, len(missed))) / len(
        missed
    )


def notifications(alerts):
    """Those of openings, for a sender that takes each alert as it comes."""
    sender, count = Notifications(), 0
    for alert in alerts:
        sender.note(alert, is_wanted := sender.is_wanted(alert), 0.0)
        count += is_wanted and alert.status == "firing"
    return count


def faulty(length, lasting):
    starts = [length * quarter // 4 for quarter in (1, 2, 3)]
    return starts, np.any(
        [(start <= np.arange(length)) & (np.arange(length) < start + lasting) for start in starts], axis=0
    )


def one_key(which, delay=24, epsilon=0.1, size=4, lasting=100, timed=False, **tables):
    """Faults caught, the largest stale share, pages in all, and pages and warnings in 10,000 untouched events."""
    caught, stale, pages, untouched = 0, 0.0, 0, Counter()
    fields = SERVED | ({"time": "t"} if timed else {"ignore": ["t"]})
    for values, times in (series(*each) for each in which):
        starts, is_faulty = faulty(len(values) - 1, lasting)
        for fault in (size * np.quantile(np.abs(np.diff(values)), 0.9), 0):
            columns = (values[:-1] + fault * is_faulty).tolist(), values[1:].tolist(), times[1:].tolist()
            rows = [{"p": p, "y": y, "t": t} for p, y, t in zip(*columns, strict=True)]
            alerts, missed, _ = replay(rows, delay, epsilon, fields, **tables)
            stale, firsts = max(stale, stale_share(alerts, missed, epsilon)), [s for s, _ in spans(alerts, 0)]
            if fault:
                within = max(CAUGHT_WITHIN - delay, 36)  # labels
                caught += sum(any(0 <= first - start <= within for first in firsts) for start in starts)
                pages += sum(0 <= first - start < lasting + 500 for first, start in product(firsts, starts))
            else:
                untouched.update(events=len(rows), pages=len(firsts), warnings=len(opened(alerts, "warning")))
    return (
        caught,
        stale,
        pages,
        *(10_000 * untouched[name] / untouched["events"] for name in ("pages", "warnings")),
    )


def keys() -> bool:
    header("Faults", "Caught, of 12", "Pages for them", "Stale at worst", "Untouched: pages", "Warnings")
    cases = {
        "**Four usual errors, labels 24 late**": {},
        "The same, with times": {"timed": True},
        "The same, on other streams": {"which": OTHER_SERIES},
        "Labels 6 late": {"delay": 6},
        "Labels 100 late": {"delay": 100},
        "ε = 0.01": {"epsilon": 0.01},
        "Two usual errors": {"size": 2},
        "Lasting 2,000 events": {"lasting": 2000},
        "Labels at once": {"delay": 0},
    }
    met = True
    for name, options in cases.items():
        caught, stale, pages, *untouched = one_key(**{"which": SERIES, **options})
        is_met = caught >= 11 and stale <= 0.02 and untouched[0] <= 1 and untouched[1] <= 3
        row(is_met, name, caught, pages, f"{stale:.1%}", *(f"{rate:.2f}" for rate in untouched))
        met &= is_met or bool(options)
    return met


def lasting() -> bool:
    """Adaptive regions hide these, so only a warning can tell of them."""
    changes = {
        "Errors × 1.5": (1.5, 0),
        "× 2": (2, 0),
        "× 4": (4, 0),
        "Half a usual error higher": (1, 0.5),
        "One higher": (1, 1),
    }
    header("Events to the first warning or page", *changes)
    met = True
    for file, column in SERIES:
        errors, found = np.diff(series(file, column)[0]), []
        start, usual = len(errors) // 2, np.quantile(np.abs(errors), 0.9)
        for factor, shift in changes.values():
            labels = np.concatenate([errors[:start], factor * errors[start : start + 5000] + shift * usual])
            alerts = replay([{"p": 0, "y": y} for y in labels.tolist()], 24)[0]
            found.append(
                min(
                    (
                        a.seq - start
                        for a in alerts
                        if a.is_opening and a.severity != "info" and a.seq >= start
                    ),
                    default=None,
                )
            )
        met &= row(
            None not in found[1:],
            column,
            *(f"{delay:,}" if delay is not None else "none in 5,000" for delay in found),
        )
    return met


def classes() -> bool:
    header("elec2's classes", "Caught, of 3", "Stale", "Untouched: pages", "Warnings")
    model, table, met = LinearClassifier(), [], True
    for each in PRICE_MOVES.rows():
        x = Features.of({name: float(each[name]) for name in PRICE_MOVES.features})
        table.append((model.predict(x, 0)[0].get("UP", 0.5), each["class"] == "UP"))
        model.learn(x, each["class"], None)
    starts, is_faulty = faulty(len(table), 100)
    for delay in (0, 24):
        turned = [
            {"p": 1 - p if wrong else p, "y": y} for (p, y), wrong in zip(table, is_faulty, strict=True)
        ]
        (alerts, missed, _), (calm, _, _) = (
            replay(rows, delay, model={"task": "classification"})
            for rows in (turned, [{"p": p, "y": y} for p, y in table])
        )
        caught = sum(any(0 <= first - start < 100 for first, _ in spans(alerts, 0)) for start in starts)
        pages, warnings = (
            10_000 * len(opened(calm, severity)) / len(table) for severity in ("critical", "warning")
        )
        stale = stale_share(alerts, missed, 0.1)
        cells = caught, f"{stale:.1%}", f"{pages:.2f}", f"{warnings:.2f}"
        met &= row(
            caught == 3 and stale <= 0.02 and pages <= 1 and warnings <= 3,
            f"Turned round, {delay} late",
            *cells,
        )
    return met


def overlapping() -> bool:
    header("Steady errors that overlap", "Events", "Pages", "Warnings")
    met = True
    for horizon in (6, 24, 96):
        alerts = []
        for seed in range(5):
            labels = np.convolve(
                default_rng(seed).normal(size=20_000 + horizon - 1), np.ones(horizon), "valid"
            )
            alerts += replay([{"p": 0, "y": y} for y in labels.tolist()], horizon)[0]
        pages, warnings = len(opened(alerts, "critical")), len(opened(alerts, "warning"))
        met &= row(
            pages <= 10 and warnings <= 30,
            f"By {horizon}, with labels as late",
            "5 × 20,000",
            pages,
            warnings,
        )
    return met


def fleet_rows(name, size=0.0, start=0, is_unequal=False):
    """A key for each column and hour of the day, forecast by its value a day before."""
    file, *columns = FLEETS[name]
    rows = []
    for column in columns:
        values, times = series(file, column)
        days, hours, last = (times - times[0]) // DAY, times % DAY // 3600, {}
        values, own = values[days <= DAYS].tolist(), []
        for y, time, day, hour in zip(values, times.tolist(), days.tolist(), hours.tolist(), strict=False):
            own += (
                [{"k": f"{column} {hour:.0f}", "t": time, "day": day, "p": last[hour], "y": y}]
                if hour in last
                else []
            )
            last[hour] = y
        fault = size * np.quantile([abs(each["y"] - each["p"]) for each in own], 0.9)
        rows += [each | {"p": each["p"] + float(fault) * (0 <= each["day"] - start < 3)} for each in own]
    rows.sort(key=lambda each: each["t"])
    shares, rng = (
        {key: 1 / (1 + at % 8) for at, key in enumerate(sorted({each["k"] for each in rows}))},
        default_rng(0),
    )
    return [each for each in rows if not is_unequal or rng.random() < shares[each["k"]]]


def fleets() -> bool:
    titles = (
        "Paged once within a day",
        "Hours to the page",
        "Days from its end to the page's",
        "Missed in the next 5 days",
    )
    header("Fleet", *titles, "Untouched: pages", "Notifications")
    fields, met = SERVED | {"key": "k", "time": "t", "ignore": ["day"]}, True
    for name, is_unequal in product(FLEETS, (False, True)):
        calm, hours, days, after = (
            replay(fleet_rows(name, is_unequal=is_unequal), fields=fields)[0],
            [],
            [],
            [],
        )
        for size, start in product((2, 3), (100, 200, 300)):
            rows = [each for each in fleet_rows(name, size, start, is_unequal) if each["day"] < start + 20]
            alerts, missed, _ = replay(rows, fields=fields)
            own = spans([alert for alert in alerts if alert.scope == "fleet"], len(rows) - 1)
            began = next(each["t"] for each in rows if each["day"] >= start)
            own = [
                (rows[first]["t"] - began, rows[last]["t"] - began)
                for first, last in own
                if rows[first]["t"] >= began
            ]
            if len(own) == 1 and own[0][0] <= DAY:
                hours.append(own[0][0] / 3600)
                days.append(own[0][1] / DAY - 3)
            after += missed[[3 <= each["day"] - start < 8 for each in rows]].tolist()
        pages, told = len(opened(calm, "critical")), notifications(calm)
        ranges = (f"{min(each):.0f} to {max(each):.0f}" if each else "" for each in (hours, days))
        cells = f"{len(hours)} of 6", *ranges, f"{np.mean(after):.1%}", pages, told
        is_met = len(hours) == 6 and max(days) <= 7 and pages <= 4 and told <= 20
        row(is_met, name + ", unequal rates" * is_unequal, *cells)
        met &= is_met or is_unequal
    return met


def inputs() -> bool:
    header("Log", "Set aside", "Alerts on those", "On others", "Events to name a change of unit")
    bike = ("instant", "dteday", "season", "yr", "mnth", "hr", "holiday", "weekday", "workingday")
    logs = {
        "bike": (BIKE, "cnt", bike, ("temp", "hum", "windspeed")),
        "elec2": (ELECTRICITY, "nswprice", ("date", "day", "period"), ("nswdemand", "vicdemand", "transfer")),
    }
    changes, met = (lambda x: 100 * x, lambda x: x / 100, lambda x: 1.8 * x + 32, lambda x: 3.6 * x), True
    for name, (file, target, calendar, real) in logs.items():
        fields = {"target": target, "features": [*calendar, *real]}
        rows = [
            {field: each[field] for field in (target, *calendar, *real)}
            for each in Stream("", file, target).rows()
        ]
        alerts, _, engine = replay(rows, fields=fields, model={"kind": "linear"})
        drifts, start, delays = (
            Counter(a.input for a in alerts if a.status == "firing" and a.input),
            len(rows) * 3 // 5,
            [],
        )
        before = replay(rows[:start], fields=fields, model={"kind": "linear"})[2].snapshot()
        for field, change in product(real, changes):
            changed = [each | {field: change(float(each[field]))} for each in rows[start : start + 1000]]
            later = Engine.restore(engine.keys.context.settings, before)
            found = later.handle_many(
                [Record(str(start + at), each) for at, each in enumerate(changed)]
            ).alerts
            delays.append(
                min((a.seq - start for a in found if a.input == field and a.status == "firing"), default=1000)
            )
        on_calendar = sum(drifts[field] for field in calendar)
        cells = ", ".join(sorted(engine.keys.clock_inputs())), on_calendar, drifts.total() - on_calendar
        met &= row(not on_calendar and max(delays) <= 200, name, *cells, f"{min(delays)} to {max(delays)}")
    return met


def main(names: list[str]) -> int:
    parts = {part.__name__: part for part in (keys, lasting, classes, overlapping, fleets, inputs)}
    if not set(names) <= set(parts):
        print(f"{__doc__} They are {', '.join(parts)}.", file=sys.stderr)
        return 2
    require_files()
    return int(not all([parts[name]() for name in names or parts]))  # noqa: C419 (each must run)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
