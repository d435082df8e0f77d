"""What lost rows cost a model with lags by count, and one with lags by time."""

import sys
from random import Random

import numpy as np

from benchmarks.regions import judge
from benchmarks.streams import Stream, require_files
from streamcp.engine import Engine, Record, Settings

LOST, MOST_COST, SEEDS = 0.005, 1.15, range(3)
HOURLY = (
    Stream("bike", "bike_hour.csv.gz", "cnt"),
    Stream("Beijing air", "beijing_pm25.csv", "pm2.5"),
    Stream("Beijing temperature", "beijing_pm25.csv", "TEMP"),
)
BY_COUNT, BY_TIME = [1, 2, 24, 25, 168, 169], ["1h", "2h", "24h", "25h", "168h", "169h"]


def time_of(row: dict[str, str]) -> str:
    day = row.get("dteday") or f"{row['year']}-{row['month']:0>2}-{row['day']:0>2}"
    return f"{day}T{row.get('hr') or row['hour']:0>2}:00:00Z"


def score(rows: list[dict], lags: list) -> float:
    engine = Engine(Settings.from_dict({"fields": {"target": "y", "time": "at", "lags": lags}}))
    events = engine.handle_many([Record(str(at), row) for at, row in enumerate(rows)]).predictions
    bounds = np.array([event.regions[0].intervals[0] for event in events])
    return judge(bounds, np.array([row["y"] for row in rows]))[2]


def main() -> int:
    require_files()
    print("| Stream | By count: whole | With rows lost | By time: whole | With rows lost | Target |")
    print("|---|---|---|---|---|---|")
    failed = False
    for stream in HOURLY:
        rows, cells = [{"at": time_of(row), "y": float(row[stream.target])} for row in stream.rows()], []
        for lags in (BY_COUNT, BY_TIME):
            whole = score(rows, lags)
            thinned = ([row for row in rows if rng.random() >= LOST] for rng in map(Random, SEEDS))
            cost = max(score(kept, lags) for kept in thinned) / whole
            cells += [f"{whole:.2f}", f"{cost:.3f}×"]
        failed |= cost > MOST_COST
        print("|", " | ".join([stream.name, *cells, "MISSED" if cost > MOST_COST else "met"]), "|")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
