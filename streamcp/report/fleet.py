"""The picture of a fleet: the worst keys, and all together, against the order in which labels came."""

from typing import Any

import numpy as np

from streamcp.report import collector as c
from streamcp.report.wording import incident, key_name, listed

MOST_ROWS, MOST_COLUMNS = 30, 160
_LEAST_LABELS = 50  # in a column, so that the row of all keys is more than noise


def picture(collector: c.Collector, worst_first: list[str | None]) -> dict[str, Any]:
    """Its misses are those of the first level."""
    keys, places = worst_first[:MOST_ROWS], max(1, collector.places)
    columns = min(MOST_COLUMNS, max(1, places // _LEAST_LABELS))
    row_of = np.zeros(len(collector.keys), int)  # row 0 takes the other keys, and in the end all
    row_of[[collector.keys[key] for key in keys]] = np.arange(1, len(keys) + 1)
    counts, times = np.zeros((2, len(keys) + 1, columns), int), np.full(columns, np.nan)

    def column_of(rows: Any) -> Any:
        return np.minimum(rows[c.PLACE].astype(int) * columns // places, columns - 1)

    for rows in collector.labels.chunks():
        cells, warm = (row_of[rows[c.KEY].astype(int)], column_of(rows)), ~np.isnan(rows[c.FIRST_LEVEL])
        np.add.at(counts[0], cells, warm.astype(int))
        np.add.at(counts[1], cells, rows[c.MISSED].astype(int) & warm)
    counts[:, 0] = counts.sum(axis=1)
    spans, time_of = collector.fleet.spans(), dict[int, float]()
    for rows in collector.times.chunks():
        marked = np.isin(rows[c.PLACE], [span.moments for span in spans])
        time_of |= zip(rows[c.PLACE, marked].astype(int).tolist(), rows[c.TIME, marked].tolist(), strict=True)
        found, firsts = np.unique(column_of(rows), return_index=True)
        times[found] = np.where(np.isnan(times[found]), rows[c.TIME, firsts], times[found])
    return {
        "names": ["all keys", *map(key_name, keys)],
        "places": places,
        "labels": counts[0].tolist(),
        "misses": counts[1].tolist(),
        "times": listed(np.floor(times), 12),
        "incidents": [incident(span, places - 1, "label", time_of) for span in spans],
    }
