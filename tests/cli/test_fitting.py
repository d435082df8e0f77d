"""Regions fitted to a decision, through `replay`."""

import json
from pathlib import Path
from random import Random

import pytest

from tests.engine.driving import Pipeline, joined, settings

CLASSES = ["--task", "classification"]


def log_of(rows, name="log.jsonl"):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


def sets(*changes):
    return [f"--set={change}" for change in changes]


def rentals(count):
    rng = Random(0)
    for _ in range(count):
        mean = rng.choice([1, 30])
        y = max(0, round(rng.gauss(mean, mean**0.5)))
        yield {"low": mean - mean**0.5, "high": mean + mean**0.5, "busy": mean > 1, "y": y}


@pytest.mark.parametrize("delay", [[], ["--delay", "20"]])
def test_quantiles_bounds_distributions_and_groups_together(replay, delay):
    rows = list(rentals(2000))
    rows[50] |= {"low": 9, "high": 2}
    rows[51] |= {"low": 2, "high": 2}
    rows[52] |= {"y": -4}
    rows[53] |= {"low": None}
    changes = (
        "bounds=[0, inf]",
        "integer=true",
        "quantiles=[0.05, 0.5]",
        "thresholds=[30]",
        "groups=['busy']",
    )
    run = replay(
        log_of(rows),
        "--target",
        "y",
        "--lower",
        "low",
        "--upper",
        "high",
        *delay,
        *sets(*(f"conformal.{c}" for c in changes)),
    )
    first, last = run.events("predictions")[0], run.events("predictions")[-1]
    assert first["regions"] == [{"epsilon": 0.1, "intervals": [[0, None]], "unbounded": True}]
    assert list(last["quantiles"]) == ["0.05", "0.5"] and 0 <= last["exceeds"]["30"] <= 1
    assert last["prediction"] == pytest.approx((rows[-1]["low"] + rows[-1]["high"]) / 2)
    assert [
        (event["id"], event["missed"]) for event in run.events("outcomes") if event.get("out_of_bounds")
    ] == [("52", [0.1])]
    summary = run.summary
    assert summary["rejected_by_reason"] == {"missing_prediction": 1}
    assert summary["counters"] == {"labels_out_of_bounds": 1, "quantiles_crossed": 1, "spreads_zero": 1}
    rates = {part["group"]: part["levels"][0]["error_rate"] for part in summary["groups"]}
    assert rates == pytest.approx({"busy=true": 0.1, "busy=false": 0.1}, abs=0.02)
    assert summary["thresholds"][0]["forecast"] == pytest.approx(
        summary["thresholds"][0]["observed"], abs=0.03
    )
    assert (
        "outside conformal.bounds" in run.out
        and "<td>group busy=true</td>" in Path("out/report.html").read_text()
    )


def test_one_side_is_open_and_still_judged(replay):
    run = replay(log_of(rentals(1500)), "--target", "y", "--upper", "high", *sets("conformal.side=upper"))
    region, level = run.events("predictions")[-1]["regions"][0], run.summary["levels"][0]
    assert region["intervals"][0][0] is None and not region["unbounded"]
    assert (
        level["error_rate"] == pytest.approx(0.1, abs=0.02)
        and level["unbounded"] == 0
        and level["interval_score"] > 0
    )


@pytest.mark.parametrize("model", [["--prediction", "guess"], []])
def test_a_saved_prior_bounds_new_keys(replay, model):
    rng, words = Random(1), ["--target", "y", "--key", "k", *model]
    old, new = (
        [{"k": f"{age}{n % 150}", "guess": 10, "y": rng.gauss(10, 2)} for n in range(1500)] for age in "ab"
    )
    assert replay(log_of(old), *words, "--save-prior", "prior.json").status == 0
    assert "exists" in replay("log.jsonl", *words, "--save-prior", "prior.json", out="again").err
    Path("job").mkdir()
    Path("job/a.toml").write_text('[conformal]\nprior = "../prior.json"')
    run = replay(log_of(new), *words, "--config", "job/a.toml", out="new")
    assert all(
        event["borrowed"] and not event["regions"][0]["unbounded"] for event in run.events("predictions")
    )
    assert run.summary["borrowed"] == 1500 and run.summary["levels"][0]["error_rate"] == pytest.approx(
        0.1, abs=0.03
    )
    other = ["--prediction", "guess"] * (not model)
    assert (
        "conformal.prior has the errors"
        in replay("log.jsonl", *words[:4], *other, "--config", "job/a.toml", out="x").err
    )


def queue(count, rng):
    """The doubtful events are reviewed, and one in ten of the rest."""
    for number in range(count):
        score = rng.betavariate(0.4, 0.4)
        y, chance = int(rng.random() < 0.1 + 0.8 * score), 1 if 0.3 < score < 0.7 else 0.1
        yield (
            {"id": number, "score": score} | ({"y": y, "chance": chance} if rng.random() < chance else {}),
            y,
        )


@pytest.mark.parametrize("delay", [[], ["--delay", "50"]])
@pytest.mark.slow
def test_a_review_queue_states_the_true_rates(replay, delay):
    rows, truths = zip(*queue(25_000, Random(2)), strict=True)
    changes = ("labels.chance=chance", "conformal.automate=0.15", "conformal.probabilities=true")
    run = replay(
        log_of(rows),
        "--target",
        "y",
        "--prediction",
        "score",
        *CLASSES,
        *delay,
        *sets(*changes),
        "--fail-on",
        "warning",
    )
    pairs = [(event, str(y)) for event, y in zip(run.events("predictions"), truths, strict=True)]
    true = sum(y not in event["regions"][0]["labels"] for event, y in pairs) / len(pairs)
    marked = [event["prediction"] != y for event, y in pairs if event["automated"]]
    assert run.status == 0 and "weighed by its chance" in run.out
    assert true == pytest.approx(0.1, abs=0.015) and run.summary["levels"][0]["error_rate"] == pytest.approx(
        true, abs=0.015
    )
    assert sum(marked) / len(marked) == pytest.approx(0.15, rel=0.25)
    assert run.summary["automation"]["automated"] == len(marked)
    assert run.summary["automation"]["error_rate"] == pytest.approx(sum(marked) / len(marked), abs=0.03)


def test_costs_use_calibrated_probabilities_and_classes_their_own_rates(replay):
    rng = Random(3)
    rows = [
        {"score": (p := rng.random()), "y": "fraud" if rng.random() < p**3 else "fine"} for _ in range(3000)
    ]
    changes = [
        "model.positive=fraud",
        "costs.false_positive=1",
        "costs.false_negative=1",
        "conformal.probabilities=true",
    ]
    changes += ["conformal.class_epsilon={fraud = 0.02, fine = 0.25}", "conformal.allow_empty=true"]
    run = replay(log_of(rows), "--target", "y", "--prediction", "score", *CLASSES, *sets(*changes))
    late = list(zip(rows, run.events("predictions"), strict=True))[1000:]
    assert all(
        (event["decision"] == "fraud") == (event["probabilities"]["fraud"] >= 0.5) for _, event in late
    )
    assert not any(event["decision"] == "fraud" for row, event in late if row["score"] < 0.65)
    rates = {part["class"]: part["levels"][0]["error_rate"] for part in run.summary["classes"]}
    assert (
        rates == pytest.approx({"fraud": 0.02, "fine": 0.25}, abs=0.012) and run.summary["verdict"] == "kept"
    )


@pytest.mark.parametrize("have_key", [False, True])
def test_a_chance_stays_with_a_label_that_comes_early_or_is_refused(have_key):
    pipeline = joined({"key": "k", "prediction": "p"}, {"chance": "c", "have_key": have_key})
    key = {"k": "a"} if have_key else {}
    pipeline.send({"id": 1, "y": 1, "c": 0.25} | key, *({"id": id, "k": "a", "p": 0} for id in range(1, 5)))
    pipeline.send(
        *(
            {"id": 2, "y": 1} | key | chance
            for chance in ({}, {"c": 0}, {"c": 1.5}, {"c": "often"}, {"c": 0.5})
        )
    )
    assert [event["chance"] for event in pipeline.outcomes] == [0.25, 0.5]
    assert pipeline.reasons == ["missing_chance", "not_a_probability", "not_a_probability", "not_a_number"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_pending_region_is_scored_as_issued_when_the_options_change(order):
    first, second = ({}, {"bounds": [0, 1]})[::order]
    pipeline = joined({"prediction": "p"}, conformal=first)
    for id in range(30):
        pipeline.send({"id": id, "p": 0}, {"id": id, "y": Random(id).gauss(0, 3)})
    pipeline.send({"id": "late", "p": 0})
    after = settings({"prediction": "p"}, labels={"mode": "joined"}, conformal=second)
    pipeline.engine = type(pipeline.engine).restore(after, pipeline.engine.snapshot())
    pipeline.send({"id": "late", "y": -1}, {"id": "new", "p": 0})
    assert pipeline.outcomes[-1]["missed"] == [0.1] * (order < 0)
    assert not pipeline.predictions[-1]["warming_up"]


def test_a_groups_page_names_it_and_too_many_groups_are_refused():
    rng, pipeline = (
        Random(4),
        Pipeline({"prediction": "p"}, conformal={"groups": ["shop"]}, limits={"categories": 40}),
    )
    pipeline.send(
        *({"p": 0, "shop": n % 40, "y": rng.gauss(30 * (n % 40 == 7 and n > 1500), 1)} for n in range(2000))
    )
    assert [page.get("subgroup") for page in pipeline.alerts_of("under_coverage")] == ["shop=7"]
    assert pipeline.send({"p": 0, "shop": "new"}).reasons == ["too_many_categories"]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--lower", "low"], "fields.lower needs fields.upper"),
        (["--scale", "low"], "fields.scale"),
        (["--lower", "low", "--upper", "high", "--scale", "low"], "fields.scale excludes"),
        (["--lower", "low", "--upper", "y"], "fields.target"),
        (["--lower", "low", "--upper", "hihg"], "hihg"),
        (["--lower", "low", "--upper", "high", "--model", "tree"], "model.kind"),
        (sets("conformal.bounds=[5, 1]"), "bounds"),
        (sets("conformal.bounds=[5]"), "conformal.bounds"),
        (sets("conformal.quantiles=[50]"), "conformal.quantiles"),
        (sets("conformal.side=up"), "conformal.side"),
        (sets("conformal.automate=0.02"), "conformal.automate"),
        (sets("conformal.groups=['y']"), "conformal.groups"),
        (sets("conformal.groups=['busy']", "conformal.calibration=window"), "groups"),
        (sets("conformal.prior=log.jsonl"), "conformal.prior"),
        (sets("conformal.integer=true", "model.kind=ridge"), "conformal.integer"),
        ([*CLASSES, *sets("conformal.thresholds=[1]")], "conformal.thresholds"),
        ([*CLASSES, "--save-prior", "prior.json"], "--save-prior"),
        (sets("labels.chance=low", "labels.settle_all=true"), "labels.chance"),
    ],
)
def test_bad_and_contradictory_settings_are_refused_by_name(replay, words, named):
    run = replay(log_of(rentals(5)), "--target", "y", *words)
    assert run.status == 2 and named in run.err
