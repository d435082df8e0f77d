import json
from random import Random

import pytest


@pytest.mark.parametrize(
    ("kind", "task"),
    [("ridge", "regression"), ("gaussian", "regression"), ("knn", "regression"), ("knn", "classification")],
)
@pytest.mark.slow
def test_an_exact_model_keeps_its_rate_and_raises_no_warning(replay, tmp_path, kind, task):
    rng, log = Random(0), tmp_path / "log.jsonl"
    rows = [{"x": rng.gauss(0, 1), "shop": rng.choice("abc"), "constant": 1} for _ in range(2000)]
    for row in rows:
        y = 2 * row["x"] + (row["shop"] == "a") + rng.gauss(0, 1)
        row["y"] = y if task == "regression" else y > 0
    log.write_text("\n".join(map(json.dumps, rows)))
    run = replay(log, "--target", "y", "--model", kind, "--task", task, "--fail-on", "warning")
    level = run.summary["levels"][0]
    assert level["error_rate"] == pytest.approx(0.1, abs=0.02)  # three standard errors
    assert level["mean_size"] < (6 if task == "regression" else 1.6) and level["unbounded"] < 40
