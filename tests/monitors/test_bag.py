import numpy as np
import pytest
from numpy.random import default_rng
from scipy.stats import kstest

from streamcp.monitors.detectors.bag import ANCHOR, GAPS, NO_COUNTS, rank_and_add, with_room
from streamcp.monitors.detectors.bets import BET_COUNTS, BIAS, EDGES, LARGER, PAYOFFS, SMALLER, cell_of

SCORES = {
    "Gaussian": lambda rng, n: rng.normal(size=n),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
    "tied": lambda rng, n: rng.integers(3, size=n).astype(float),
    "constant": lambda rng, n: np.ones(n),
}


def p_values(scores, rng):
    bag, draws = with_room(np.zeros((1, 0), ANCHOR), NO_COUNTS, 1, GAPS), rng.random((len(scores), 2))
    return np.array([rank_and_add(*bag, 0, size, score, *draws[size]) for size, score in enumerate(scores)])


@pytest.mark.parametrize("name", SCORES)
def test_p_values_are_uniform_and_uncorrelated(name):
    rng = default_rng(0)
    ranks = np.concatenate([p_values(SCORES[name](rng, size), rng) for size in (*[400] * 25, 10_000)])
    assert kstest(ranks, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(ranks[1:], ranks[:-1])[0, 1]) < 0.025


def test_a_large_score_has_a_small_p_value():
    rng = default_rng(1)
    assert p_values([*rng.normal(size=1000), 9.0], rng)[-1] < 0.02


@pytest.mark.parametrize("kind", [LARGER, SMALLER, BIAS])
def test_every_bet_is_fair(kind):
    assert np.diff(EDGES) @ PAYOFFS[kind, :, : BET_COUNTS[kind]] == pytest.approx(1)


def test_cells_follow_their_edges():
    ranks = default_rng(2).random(5000)
    assert [cell_of(rank) for rank in ranks] == (np.searchsorted(EDGES, ranks) - 1).tolist()
    assert (cell_of(0.0), cell_of(1.0)) == (0, len(EDGES) - 2)
