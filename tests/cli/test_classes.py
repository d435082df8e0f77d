"""Labels are matched to a served model's classes where the match is plain, and otherwise refused."""

from random import Random

import pytest

from tests.cli.logs import CLASSES, JOINED, lines, same, table

_rng = Random(0)
PAIRS = [(chance := round(_rng.random(), 3), int(_rng.random() < chance)) for _ in range(200)]
TRIPLES = [
    (chances := _rng.sample([0.7, 0.2, 0.1], 3), _rng.choices(range(3), chances)[0]) for _ in range(200)
]


def control(replay, rows):
    return replay(lines(({"p": p, "y": y} for p, y in rows), "control.jsonl"), *CLASSES, out="control")


@pytest.mark.parametrize("wrap", [lambda p: [p], lambda p: [[p]], lambda p: f"[{p}]"])
def test_one_probability_in_an_array_is_the_positive_class(replay, wrap):
    same(replay(lines({"p": wrap(p), "y": y} for p, y in PAIRS), *CLASSES), control(replay, PAIRS))


@pytest.mark.parametrize("labels", [(False, True), ("no", "Yes"), (-1, 1), ("0.0", "1.0")])
def test_two_classes_in_other_words(replay, labels):
    named = [({"0": 1 - p, "1": p}, y) for p, y in PAIRS]
    same(replay(lines({"p": p, "y": labels[y]} for p, y in named), *CLASSES), control(replay, named))


@pytest.mark.parametrize("labels", [(-1, 1), ("N", "Y"), ("no", "yes")])
def test_one_probability_covers_both_labels(replay, labels):
    run = replay(table("p,y", [(p, labels[y]) for p, y in PAIRS]), *CLASSES)
    assert (run.summary["labelled"], run.summary["levels"]) == (200, control(replay, PAIRS).summary["levels"])


def test_the_positive_class_in_another_case_is_not_the_negative_one(replay):
    run = replay(
        table("p,y", [(p, ("ok", "FRAUD")[y]) for p, y in PAIRS]), *CLASSES, "--set", "model.positive=fraud"
    )
    assert run.summary["binary"]["auc"] == control(replay, PAIRS).summary["binary"]["auc"]


@pytest.mark.parametrize(
    ("rows", "lists"),
    [
        ([(p, y + 1) for p, y in TRIPLES], ['"1", "2", "3"', '"0", "1", "2"']),
        (
            [({"cat": 1 - p, "dog": p}, ("cat", "hound")[y]) for p, y in PAIRS],
            ['"cat", "hound"', '"cat", "dog"'],
        ),
        ([(p, y + 1) for p, y in PAIRS], ['"2" is neither "1" nor "0"']),
        ([("cat", "cat")] * 20, ["needs the model's probabilities"]),
        ([([0.9, 0.9], 1)] * 20, ["sum to 1.8"]),
    ],
)
def test_what_does_not_match_is_refused(replay, rows, lists):
    run = replay(lines({"p": p, "y": y} for p, y in rows), *CLASSES)
    assert run.status == 2 and all(names in run.err for names in lists), run.err


def test_a_class_that_is_really_new_is_scored_as_a_miss(replay):
    run = replay(lines({"p": p, "y": y if n < 190 else 3} for n, (p, y) in enumerate(TRIPLES)), *CLASSES)
    assert (run.summary["labelled"], run.events("outcomes")[190]["missed"]) == (200, [0.1])


def test_an_array_or_a_column_for_each_class_can_be_named(replay):
    names = ("low", "lower", "top")
    expected = control(replay, [(dict(zip(names, p, strict=True)), names[y]) for p, y in TRIPLES])
    array = lines({"p": p, "y": names[y]} for p, y in TRIPLES)
    same(replay(array, *CLASSES, "--set", 'model.classes=["low","lower","top"]'), expected)
    columns = table("p_low,p_lower,p_top,y", [(*p, names[y]) for p, y in TRIPLES])
    same(replay(columns, *CLASSES, "--prediction", "p_low,p_lower,p_top", out="columns"), expected)


@pytest.mark.parametrize("mode", ["inline", "delay", "joined"])
@pytest.mark.parametrize(
    ("classes", "labelled"), [(("NA", "EU", "AS"), 90), (("NA", 0, 1), 60), (("NA", "no", "yes"), 60)]
)
def test_na_is_a_class_among_names_even_if_it_comes_first(replay, mode, classes, labelled):
    rows = [{"id": n, "x": n % 3, "y": classes[n % 3]} for n in range(90)]
    if mode == "joined":
        rows = [half for row in rows for half in (row | {"y": "NA"}, {"id": row["id"], "y": row["y"]})]
    options = {"inline": (), "delay": ("--delay", 2), "joined": JOINED}[mode]
    run = replay(lines(rows), "--target", "y", "--task", "classification", *options)
    assert [run.summary[name] for name in ("predictions", "labelled", "rejected")] == [90, labelled, 0]


def test_a_model_that_collapses_onto_a_class_that_never_comes_is_scored_and_pages(replay):
    rows = [({"a": 1 - p, "b": p, "other": 0}, "ab"[y]) for p, y in PAIRS]
    rows += [({"a": 0, "b": 0, "other": 1}, y) for _, y in rows[:25]]
    run = replay(lines({"p": p, "y": y} for p, y in rows), *CLASSES)
    assert (run.summary["labelled"], run.summary["verdict"]) == (225, "broken")


@pytest.mark.parametrize("listed", [1, 3])
def test_a_model_may_list_only_its_likeliest_classes(replay, listed):
    rng = Random(0)
    rows = [
        {"p": dict.fromkeys(rng.sample(range(40), listed), 0.2), "y": rng.randrange(1, 40)}
        for _ in range(500)
    ]
    assert replay(lines(rows), *CLASSES).summary["labelled"] == 500
