import numpy as np
import pytest
from numpy.random import default_rng
from scipy.signal import lfilter

from streamcp import ChallengerMonitor


def calls(first, second):
    monitor, pairs = (
        ChallengerMonitor("new"),
        zip(np.abs(first).tolist(), np.abs(second).tolist(), strict=True),
    )
    return [alert for seq, pair in enumerate(pairs) for alert in monitor.take(*pair, seq)]


@pytest.mark.parametrize("shared", [0, 0.7])
@pytest.mark.parametrize(("ratio", "kind"), [(0.8, "challenger_better"), (1.25, "challenger_worse")])
def test_a_fifth_less_is_called_within_1000_outcomes(shared, ratio, kind):
    rng, found = default_rng(0), []
    for _ in range(20):
        common, first, second = rng.normal(size=(3, 1000)) * np.sqrt([[shared], [1 - shared], [1 - shared]])
        found += calls(common + first, ratio * (common + second))
    assert len(found) >= 19 and {alert.kind for alert in found} == {kind}
    assert np.median([alert.difference for alert in found]) == pytest.approx(ratio - 1, abs=0.06)


@pytest.mark.parametrize("correlation", [0, 0.95])
def test_an_equal_challenger_is_not_called_even_if_errors_come_in_runs(correlation):
    rng = default_rng(1)
    assert not any(calls(*lfilter([1], [1, -correlation], rng.normal(size=(2, 4000)))) for _ in range(12))


def test_a_lead_that_goes_ends_its_incident_and_a_late_one_is_found():
    first, second = default_rng(2).normal(size=(2, 12_000))
    found = calls(first, second * np.repeat([1, 1, 0.6, 1.5], 3000))
    assert [(alert.kind, alert.status) for alert in found] == [
        ("challenger_better", "firing"),
        ("challenger_better", "resolved"),
        ("challenger_worse", "firing"),
    ]
    assert 6000 < found[0].seq < 7000 and found[0].difference < 0 < found[2].difference
