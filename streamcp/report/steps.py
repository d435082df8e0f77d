"""How the charted keys' events are cut into steps. A step is one event where there is room, and else several."""

from collections.abc import Iterator

import numpy as np

from streamcp.conformal.compiled import Array
from streamcp.report.incidents import Span

# Steps in a page, times one more than its levels: about 2 MB of it.
_ROOM = 100_000
_FEWEST_STEPS, _OVERVIEW_STEPS = 200, 1000  # for any charted key; and about one a pixel
_LEAST_STRETCH = 300  # events around an incident's start


def most_steps(levels: int) -> int:
    return _ROOM // (1 + levels)


def allowances(lengths: list[int], levels: int) -> Iterator[int]:
    """The steps for keys of these lengths, which come worst first. The last ones may get none, and so no chart."""
    room = most_steps(levels)
    least = np.minimum(lengths, _FEWEST_STEPS)
    if sum(lengths) <= room:
        yield from lengths
        return
    count = max(1, int(np.searchsorted(np.cumsum(least), room // 2, side="right")))
    spare = room - int(least[:count].sum())
    for index, (length, own) in enumerate(zip(lengths, least[:count].tolist(), strict=False)):
        more = max(0, min(length - own, spare // min(3, count - index)))
        spare -= more
        yield own + more


def starts(first: int, last: int, allowance: int, incidents: list[Span]) -> Array:
    """The seq at which each step starts. Single events go to the gravest incidents, and then to the latest stretch."""
    if last - first < allowance:
        return np.arange(first, last + 1)
    overview = min(allowance, max(_FEWEST_STEPS, min(_OVERVIEW_STEPS, allowance // 2)))
    found = [np.linspace(first, last + 1, overview, endpoint=False).astype(np.int64)]
    found.append(np.array([span.moments for span in incidents], np.int64).ravel())  # for their exact times
    spare = allowance - overview
    share = max(_LEAST_STRETCH, spare // (len(incidents) + 1))
    for span in incidents:
        margin = min(share // 6, max(_LEAST_STRETCH // 3, (span.end - span.start) // 4))
        stop = last if span.open else span.end + margin
        found.append(span.start - margin + np.arange(min(share, spare, stop - span.start + margin + 2)))
        spare -= len(found[-1])
    every = np.unique(np.concatenate([*found, np.arange(last + 1 - spare, last + 1)]))
    kept: Array = every[(first <= every) & (every <= last)]
    return kept
