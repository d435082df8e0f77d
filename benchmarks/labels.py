"""Late, batched and absent labels at full size: the fraud and demand pipelines, and the cost of waiting."""

import argparse
import math
import multiprocessing
import resource
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from consumers.demand import generate as demand
from consumers.fraud import generate as fraud
from streamcp.conformal import score_row
from streamcp.engine import Engine, Record, Settings
from streamcp.engine.context import Context
from streamcp.engine.keys import Keys
from streamcp.records.record import batches
from streamcp.settings.files import load_settings

CONSUMERS = Path(__file__).resolve().parents[1] / "consumers"
MILLION = 1_000_000
STORES, DAYS = 20, 696  # just over a million forecasts
FURTHER, SAVE_EVERY = 10_240, 1024


class Row(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool = True


def settings_of(consumer: str, *changes: str) -> Settings:
    return load_settings(CONSUMERS / consumer / "pipeline.toml", list(changes))


def outcomes(settings: Settings, events: Iterable[dict[str, Any]], alerts: list[Any]) -> Iterator[Any]:
    """Each score row and outcome after warm-up. The alerts that fire are added to `alerts`."""
    records = (Record(str(position), value) for position, value in enumerate(events))
    for results in map(Engine(settings).handle_many, batches(records)):
        if results.rejected:
            raise RuntimeError(f"a generated record was rejected: {results.rejected[0]}")
        alerts += [alert for alert in results.alerts if alert.status == "firing"]
        for event, row in zip(results.outcomes, results.scores() if results.outcomes else (), strict=True):
            if not row[score_row.WARMING_UP]:
                yield row, event


def critical(alerts: list[Any]) -> list[Any]:
    return [alert for alert in alerts if alert.severity == "critical"]


def steady_fraud(seed: int) -> Iterator[Row]:
    settings = settings_of("fraud")
    epsilon = settings.conformal.levels[0]
    alerts: list[Any] = []
    scored = outcomes(settings, fraud.events(MILLION, seed=seed), alerts)
    counts = Counter((outcome.y, bool(outcome.missed)) for _, outcome in scored)
    for name in ("honest", "fraud"):
        count = counts[name, True] + counts[name, False]
        rate, margin = counts[name, True] / count, 3 * math.sqrt(epsilon * (1 - epsilon) / count)
        met = abs(rate - epsilon) <= margin
        yield Row(f"Error rate of {count:,} {name} payments", f"{rate:.4f}", f"{epsilon} ± {margin:.4f}", met)
    yield Row("Critical alerts", str(len(critical(alerts))), "0", not critical(alerts))
    yield Row("Other alerts", str(len(alerts) - len(critical(alerts))))


def degraded_fraud(seed: int) -> Iterator[Row]:
    alerts: list[Any] = []
    scored = outcomes(settings_of("fraud"), fraud.events(MILLION, seed=seed, fault="evasion"), alerts)
    frauds = [outcome.seq for _, outcome in scored if outcome.y == "fraud" and outcome.seq >= MILLION // 2]
    grave = critical(alerts)
    named = sorted({alert.category for alert in grave})
    met = named == ["fraud"] and grave[0].seq >= MILLION // 2
    yield Row("Frauds evade the model: classes in critical alerts", ", ".join(named), "fraud", met)
    if met:
        yield Row("Frauds settled from then to the first", str(sum(seq <= grave[0].seq for seq in frauds)))


def steady_demand(seed: int) -> Iterator[Row]:
    settings = settings_of("demand")
    epsilon = settings.conformal.levels[0]
    alerts: list[Any] = []
    residuals, widths, misses = defaultdict(list), defaultdict[str, float](float), 0
    for row, outcome in outcomes(settings, demand.events(DAYS, STORES, seed), alerts):
        residuals[outcome.key].append(row[score_row.RESIDUAL])
        widths[outcome.key] += row[score_row.HEAD + score_row.SIZE]
        misses += bool(outcome.missed)
    count = sum(map(len, residuals.values()))
    ratios = [widths[key] / len(errors) / best_width(errors, epsilon) for key, errors in residuals.items()]
    rate, ratio, grave = misses / count, float(np.mean(ratios)), len(critical(alerts))
    met = abs(rate - epsilon) <= 0.005
    yield Row(f"Error rate of {count:,} forecasts", f"{rate:.4f}", f"{epsilon} ± 0.005", met)
    yield Row("Mean width ÷ best fixed width, mean of keys", f"{ratio:.3f}", "at most 1.1", ratio <= 1.1)
    yield Row("The same, for the worst key", f"{max(ratios):.3f}")
    yield Row("Critical alerts", str(grave), "at most 2", grave <= 2)
    yield Row("Other alerts", str(len(alerts) - grave))


def best_width(residuals: list[float], epsilon: float) -> float:
    """The narrowest interval that holds a share 1 − ε of them, chosen with hindsight."""
    ordered, held = np.sort(residuals), math.ceil((1 - epsilon) * len(residuals))
    return float(np.min(ordered[held - 1 :] - ordered[: len(ordered) - held + 1]))


def noisy_demand(seed: int) -> Iterator[Row]:
    alerts: list[Any] = []
    for _ in outcomes(settings_of("demand"), demand.events(DAYS, STORES, seed, "noise"), alerts):
        pass
    named, change = sorted({alert.key.split("|")[0] for alert in alerts}), 24 * DAYS // 2
    after = [alert.seq - change for alert in alerts if alert.seq >= change - max(demand.HORIZONS)]
    met = named == [demand.FAULTY_STORE] and bool(after)
    yield Row("One store's noise doubles: stores in any alert", ", ".join(named), demand.FAULTY_STORE, met)
    if met:
        yield Row("Days from then to the first", f"{after[0] / 24:.0f}")


def cost_of_waiting(pending: int, seed: int) -> tuple[int, float, float]:
    """The number held, peak resident megabytes, and state bytes for each further event."""
    # A week of payments is pending, so each further one settles an old one. 2% more allows for chance.
    settings = settings_of("fraud", f"labels.max_pending={2 * MILLION}")
    streams = Keys(Context(settings, secret=None))
    events = fraud.events(10 * MILLION, per_day=math.ceil(pending / 7 * 1.02), seed=seed)
    records = (Record(str(position), value) for position, value in enumerate(events))

    def step() -> tuple[int, int]:
        for item in streams.read(list(islice(records, SAVE_EVERY))):
            streams.take(item)
        outcomes = len(streams.results().outcomes)
        saved = sum(len(name) + len(part or b"") for name, part in streams.save_changes(None).items())
        return outcomes, saved

    # Calibration windows and the memory of ids are state too: let them fill at every size.
    settled = 0
    while settled < 3 * settings.limits.recent_ids:
        settled += step()[0]
    written = sum(step()[1] for _ in range(FURTHER // SAVE_EVERY))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return streams.members[None].pending, peak / 1e6, written / FURTHER


def waiting(seed: int) -> Iterator[Row]:
    least = None
    for pending in (10_000, 100_000, MILLION):
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
            held, megabytes, per_event = fresh.submit(cost_of_waiting, pending, seed).result()
        what = f"State bytes per event, {held:,} pending"
        if least is None:
            least = per_event
            yield Row(what, f"{per_event:.0f}")
        else:
            # Larger numbers take a few more bytes to spell.
            yield Row(what, f"{per_event:.0f}", "at most 5% more", per_event <= 1.05 * least)
    met = megabytes <= 500 and held >= MILLION
    yield Row(f"Peak resident memory, {held:,} pending", f"{megabytes:.0f} MB", "at most 500 MB", met)


PARTS: dict[str, list[Callable[[int], Iterator[Row]]]] = {
    "fraud": [steady_fraud, degraded_fraud],
    "demand": [steady_demand, noisy_demand],
    "pending": [waiting],
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="run only this part")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    failed = False
    for part in [args.part] if args.part else PARTS:
        print(f"\n| {part.capitalize()} | Measured | Target |\n|---|---|---|")
        for row in (row for measure in PARTS[part] for row in measure(args.seed)):
            verdict = row.target and f"{row.target}: {'met' if row.met else 'MISSED'}"
            print(f"| {row.what} | {row.measured} | {verdict} |", flush=True)
            failed |= not row.met
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
