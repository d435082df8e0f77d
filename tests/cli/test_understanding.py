from pathlib import Path
from random import Random

import pytest

from tests.engine.driving import Pipeline


def log(first_size="3", times=range(300)):
    rng = Random(0)
    rows = [
        f"{n},u{rng.getrandbits(60)},st{rng.randrange(400)},{rng.choice('ab')},{rng.random() if n else first_size},"
        f"{time},x,{rng.random()}"
        for n, time in enumerate(times)
    ]
    Path("log.csv").write_text("\n".join(["row,user,street,shop,size,at,note,y", *rows]))
    return "log.csv", "--target", "y", "--time", "at"


def test_roles_and_types_are_printed_and_kept(replay):
    run = replay(*log(), "--id", "row", "--ignore", "note,user,street")
    assert {field["name"]: (field["role"], field["type"]) for field in run.summary["fields"]} == {
        "row": ("id", "text"),
        **dict.fromkeys(["user", "street", "note"], ("ignored", None)),
        "shop": ("feature", "category"),
        "size": ("feature", "number"),
        "at": ("time", "time"),
        "y": ("target", "number"),
    }
    assert "feature (category): shop" in run.out and run.summary["warnings"] == []


def test_what_looks_wrong_is_said(replay):
    run = replay(*log("unknown", [*range(299), 5]))
    for warning, words in zip(
        run.summary["warnings"],
        [
            '"row" looks like an id',
            '"street" has too many',
            '"user" looks like an id',
            "backwards at 1 ",
        ],
        strict=True,
    ):
        assert words in warning and words in run.out


@pytest.mark.parametrize(
    ("typeset", "plain"),
    [("\u22121.5", -1.5), ("1\u00a0234.5", 1234.5), ("\uff11\uff12", 12), ("#DIV/0!", None), ("n.a.", None)],
)
def test_typeset_numbers_and_spreadsheet_errors(typeset, plain):
    def predictions(first):
        return (
            Pipeline()
            .send(*({"x": x, "y": n} for n, x in enumerate([first, "2", "5", first, "4"])))
            .predictions
        )

    assert predictions(typeset) == predictions(plain)
