import numpy as np
import pytest

from streamcp.summary.overlap import BLOCK, Overlap


def suggestion(errors):
    overlap = Overlap()
    for error in errors:
        overlap.add([error])
    assert len(overlap._block) < BLOCK
    return overlap.suggestion()


@pytest.mark.parametrize("horizon", [4, 24, 60])
def test_the_stride_is_near_the_horizon_despite_outliers(horizon):
    errors = np.convolve(np.random.default_rng(0).normal(size=100_000), np.ones(horizon), "valid")
    errors[::500] = 1e90
    stride, correlation = suggestion(errors)
    assert stride == pytest.approx(horizon, rel=0.2)
    assert correlation == pytest.approx(1 - 1 / horizon, abs=0.03)


@pytest.mark.parametrize(
    "errors",
    [np.random.default_rng(0).normal(size=5000), np.zeros(5000), np.arange(5000) % 2, np.arange(199), []],
    ids=["independent", "constant", "alternating", "few", "none"],
)
def test_no_stride_is_suggested_without_cause(errors):
    assert suggestion(errors) is None
