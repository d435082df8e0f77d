from types import SimpleNamespace

import pytest

from streamcp.kafka import pace


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(pace, "time", clock)
    return clock


def committed_at(clock, queued, each):
    """When a worker would commit, with so many messages queued that take this long each."""
    paced = pace.Pace(1.0)
    paced.committed(clock.now)
    for left in reversed(range(queued)):
        clock.now += each
        if not paced.goes_on(left):
            break
    return clock.now + paced.time_left


@pytest.mark.parametrize(
    ("queued", "expected"),
    [(4, 1.0), (8, 1.0 + pace.LAST_LOOK), (10, 1.25 + pace.LAST_LOOK), (14, 1.5), (100, 1.0)],
    ids=["little", "just done", "nearly done", "not quite", "backlog"],
)
def test_a_commit_waits_only_for_work_that_is_nearly_done(clock, queued, expected):
    assert committed_at(clock, queued, each=0.125) == pytest.approx(expected)


@pytest.mark.parametrize(("took", "work"), [(0.02, 0.18), (0.15, 0.15), (0.6, 0.6), (15, pace.LONGEST_MATCH)])
def test_a_slow_commit_is_followed_by_as_much_work(clock, took, work):
    paced, clock.now = pace.Pace(0.2), took
    paced.committed(0.0)
    assert paced.time_left == pytest.approx(work)
