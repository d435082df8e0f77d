import numpy as np
import pytest

from streamcp.conformal.exact import RidgeRegressor, least_squares
from tests.support.burdens import rows_with_categories


def answers(model, rows):
    found = []
    for x, y in rows:
        prediction = model.predict_region(x)
        found.append((prediction.point, model.observe(prediction, y).p_value))
    return found


def test_a_wide_fit_is_not_made_anew_for_a_new_value(monkeypatch):
    model, rows = RidgeRegressor(), list(rows_with_categories(80, 100))
    answers(model, rows[:40])
    monkeypatch.setattr(least_squares.LeastSquares, "_rebuild", lambda _: pytest.fail("refitted"))
    answers(model, rows[40:])


@pytest.mark.parametrize(
    "options", [{}, {"penalty": 0}, {"intercept": False}, {"window": 50, "deleted": True}]
)
def test_an_extended_fit_agrees_with_a_refit_and_restores_to_the_bit(monkeypatch, options):
    rows = [*rows_with_categories(10, 70), *rows_with_categories(70, 150)]
    model, restored = RidgeRegressor(**options), RidgeRegressor(**options)
    first = answers(model, rows[:125])
    restored.restore(model.snapshot())
    rest = answers(model, rows[125:])
    assert answers(restored, rows[125:]) == rest
    monkeypatch.setattr(least_squares, "LARGEST_REFIT", 10**6)
    np.testing.assert_allclose(first + rest, answers(RidgeRegressor(**options), rows), rtol=1e-9, atol=1e-9)
