"""Flat tables, and `streamcp.replay`."""

import csv
import html
import math
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamcp
from streamcp.errors import Refused
from tests.cli.test_fitting import log_of

KINDS = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    at = pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.permutation(300), "h")
    table = pd.DataFrame({"trip": np.arange(300) * 7, "at": at, "shop": rng.choice(["a", "b"], 300), "x": x})
    table["y"] = np.where(np.arange(300) == 5, np.nan, 2 * x + rng.normal(size=300))
    table.loc[9, "trip"], table.loc[9, "shop"] = 0, table["shop"][0]
    return table


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_gives_the_commands_results_and_they_join_back(replay, frame, kind):
    frame.to_parquet("log.parquet")
    run = replay(
        "log.parquet",
        "--target",
        "y",
        "--id",
        "trip",
        "--key",
        "shop",
        "--time",
        "at",
        "--sort",
        "--delay",
        "3",
    )
    result = streamcp.replay(
        KINDS[kind](frame), target="y", id="trip", key="shop", time="at", sort=True, delay=3
    )
    assert type(result.predictions) is type(KINDS[kind](frame)) and result.summary == run.summary
    predictions, outcomes = (
        own if kind == "pandas" else own.to_pandas() for own in (result.predictions, result.outcomes)
    )
    assert predictions["prediction"].tolist() == [event["prediction"] for event in run.events("predictions")]
    assert (
        frame["at"].dt.tz_localize("UTC").to_numpy()[predictions["row"]] == predictions["time"].to_numpy()
    ).all()
    assert (frame["y"].to_numpy()[outcomes["row"]] == outcomes["y"]).all() and len(result.rejected) >= 1
    joined = outcomes.reset_index(drop=True).merge(predictions.reset_index(drop=True), on="row")
    assert (joined["y"].between(joined["lower"], joined["upper"]) == ~joined["missed"]).all()


def test_a_pandas_index_is_kept_and_the_report_shows_in_a_notebook(frame):
    frame = frame.set_index(frame.index.map("r{}".format))
    result = streamcp.replay(
        frame, target="y", features="x", epsilon=[0.1, 0.5], settings={"conformal": {"quantiles": [0.5]}}
    )
    joined = frame.join(result.predictions)
    assert joined["upper_0.1"].iloc[0] == math.inf and joined["quantile_0.5"].iloc[50:].corr(frame["x"]) > 0.9
    assert (
        html.escape(result.report) in result._repr_html_()
        and "allow-same-origin" not in result._repr_html_()[:200]
    )
    assert list(result.alerts.columns)[:3] == ["incident", "key", "kind"]


def test_mistakes_are_named(frame):
    with pytest.raises(TypeError, match="did you mean target"):
        streamcp.replay(frame, traget="y")
    with pytest.raises(TypeError, match="DataFrame"):
        streamcp.replay([1, 2], target="y")
    with pytest.raises(Refused, match="fare"):
        streamcp.replay(frame, target="fare")


def test_text_stays_text_in_both_formats(replay):
    keys = ["=1+1", "@SUM(A1)", "-2+3", 'a,"b"\nc', "-5"]
    log = log_of([{"k": key, "x": n, "y": "+a" if n % 2 else 'B"'} for n in range(12) for key in keys])
    for format in ("csv", "parquet"):
        assert (
            replay(
                log, "--target", "y", "--key", "k", "--task", "classification", "--format", format, out=format
            ).status
            == 0
        )
        assert not list(Path(format).glob("*.jsonl")) and len(list(Path(format).iterdir())) == 6
    with Path("csv/outcomes.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["key"] for row in rows[:5]] == ["'=1+1", "'@SUM(A1)", "'-2+3", keys[3], "-5"] and rows[-1][
        "y"
    ] == "'+a"
    table = pl.read_parquet("parquet/predictions.parquet")
    assert table["key"][:5].to_list() == keys and table['p_value_B"'].dtype == pl.Float64
