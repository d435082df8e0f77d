"""The verdict is never "kept" where the records that could show otherwise went unjudged."""

import html
from pathlib import Path
from random import Random

import pytest

from tests.cli.logs import CLASSES, JOINED, SERVED, START, STRICT, lines, table


def noisy(count, scale=lambda n: 1):
    rng = Random(0)
    return [(0, rng.gauss(0, scale(n))) for n in range(count)]


def two_classes(count, is_labelled):
    rng = Random(0)
    for id in range(count):
        yield {"id": id, "p": (chance := rng.betavariate(0.6, 0.6))}
        if is_labelled(chance, y := int(rng.random() < chance), rng):
            yield {"id": id, "y": y}


def verdict(run):
    """The terminal, summary.json, the report and the exit status must agree."""
    name, page = run.summary["verdict"], html.unescape(Path("out/report.html").read_text())
    assert f"Verdict: {name}." in run.out and f"<code>{name}</code>" in page
    for sentence in (*run.summary["verdict_reasons"], *run.summary["warnings"]):
        assert sentence in run.out and sentence in page
    assert run.status == (3 if name in ("broken", "not_judged", "recovered") else 0)
    return name


def reasons(run):
    return " ".join(run.summary["verdict_reasons"])


def test_a_steady_log_is_kept(replay):
    run = replay(table("p,y", noisy(2000)), *SERVED, *STRICT)
    assert (verdict(run), run.summary["judged_share"]) == ("kept", 1991 / 2000)


@pytest.mark.parametrize(("count", "name"), [(1040, "broken"), (4000, "recovered")])
def test_a_page_is_broken_until_it_ends(replay, count, name):
    assert (
        verdict(replay(table("p,y", noisy(count, lambda n: 1 if n < 1000 else 1000)), *SERVED, *STRICT))
        == name
    )


def positives_only(count, key):
    rng = Random(0)
    for id in range(count):
        example = {"id": id, "k": key(id), "t": START + 60 * id}
        yield example | {
            "p": rng.uniform(0.7, 1) if (positive := rng.random() < 0.2) else rng.uniform(0.3, 0.8)
        }
        if positive:
            yield example | {"t": example["t"] + 30, "y": 1}


SILENCE = (*SERVED, *JOINED, "--task", "classification", "--time", "t", "--set", "labels.default=0", *STRICT)


def test_events_within_their_wait_count_for_neither_class(replay):
    run = replay(lines(positives_only(1000, lambda id: "all")), *SILENCE, "--set", "labels.wait=3d")
    assert (verdict(run), run.summary["labelled"]) == ("not_judged", 0)
    assert "end of labels.wait" in reasons(run)


def test_keys_that_go_quiet_settle_all_that_is_past_its_wait(replay):
    log = lines(positives_only(1200, lambda id: f"k{id // 30}"))
    assert replay(log, *SILENCE, "--key", "k", "--set", "labels.wait=1h").summary["labelled"] == 1200 - 61


def test_thin_keys_that_miss_together_are_broken(replay):
    rng = Random(0)
    rows = [(key, 0, rng.gauss(0, 1 if n < 14 else 3)) for n in range(20) for key in range(150)]
    run = replay(table("k,p,y", rows), *SERVED, "--key", "k", *STRICT)
    assert (verdict(run), run.summary["alerts"]) == ("broken", 1) and run.summary["fleet"]["pages"] == 1


@pytest.mark.parametrize("rows", [[(0, "")] * 50, noisy(5)], ids=["no labels", "warm-up"])
def test_nothing_scored_is_not_judged(replay, rows):
    assert verdict(replay(table("p,y", rows), *SERVED, *STRICT)) == "not_judged"


@pytest.mark.parametrize(("period", "name"), [(10, "not_judged"), (500, "kept_with_warnings")])
def test_rejections_count_by_their_share(replay, period, name):
    rows = [(p, y if n % period else "#DIV/0!") for n, (p, y) in enumerate(noisy(1000))]
    run = replay(table("p,y", rows), *SERVED, *STRICT)
    assert verdict(run) == name and "rejected as not_a_number" in Path("out/report.html").read_text()


def test_sparse_labels_that_are_rejected_count_among_labels(replay):
    records = [{"id": n, "p": 0} for n in range(3000)]
    records += [{"id": 50 * n, "y": y if n % 3 else "oops"} for n, (_, y) in enumerate(noisy(60))]
    run = replay(lines(records), *SERVED, *JOINED, *STRICT)
    assert verdict(run) == "not_judged" and "33.3% of the labels were rejected" in reasons(run)


def test_repeats_and_deletes_hide_nothing(replay):
    rows = [
        {"id": n, "p": p, "y": y, "offset": 1, "__deleted": "false"} for n, (p, y) in enumerate(noisy(300))
    ]
    run = replay(
        lines(copy for row in rows for copy in (row, row | {"offset": 0}, row | {"__deleted": "true"})),
        *SERVED,
        *STRICT,
    )
    assert (verdict(run), run.summary["rejected_by_reason"]) == ("kept", {"duplicate": 300, "no_row": 300})


def test_labels_for_doubtful_events_are_not_judged(replay):
    log = lines(two_classes(4000, lambda chance, _, rng: 0.35 < chance < 0.65 or rng.random() < 0.05))
    run = replay(log, *CLASSES, *JOINED, *STRICT)
    assert verdict(run) == "not_judged" and "plainly differ" in reasons(run)
    assert [alert["cause"] for alert in run.events("alerts") if "cause" in alert] == ["selective_labels"]


@pytest.mark.parametrize("share", [0.05, 0.3])
def test_a_random_sample_of_labels_is_judged(replay, share):
    run = replay(
        lines(two_classes(6000, lambda _, __, rng: rng.random() < share)), *CLASSES, *JOINED, *STRICT
    )
    assert verdict(run) == "kept" and run.summary["judged_share"] == pytest.approx(share, abs=0.02)


def test_drift_and_labels_still_to_come_are_no_selection(replay):
    rng, records = Random(0), []
    for n in range(5000):
        records += [{"id": n, "p": n}, *[{"id": n - 900, "y": n - 900 + rng.gauss(0, 1)}] * (n >= 900)]
    run = replay(lines(records), *SERVED, *JOINED, *STRICT)
    assert verdict(run) == "kept" and "monitoring_gap" not in run.summary["alerts_by_kind"]


def test_a_false_that_is_left_out_is_not_judged_until_it_is_declared(replay):
    rng = Random(0)
    whole = [{"p": (chance := rng.random() / 2), "y": rng.random() < chance} for _ in range(300)]
    log = lines({name: value for name, value in row.items() if value is not False} for row in whole)
    run = replay(log, *CLASSES, *STRICT)
    assert verdict(run) == "not_judged" and "fields.absent" in reasons(run)
    filled = replay(log, *CLASSES, "--set", "fields.absent.y=false", out="filled")
    assert filled.events("outcomes") == replay(lines(whole), *CLASSES, out="whole").events("outcomes")


@pytest.mark.parametrize("count", [100, 2000])
def test_labels_that_stop_are_not_judged(replay, count):
    rows = [(p, y if 2 * n < count else "") for n, (p, y) in enumerate(noisy(count))]
    run = replay(table("p,y", rows), *SERVED, *STRICT)
    assert verdict(run) == "not_judged" and "stopped coming for 50%" in reasons(run)


@pytest.mark.parametrize("split", [("--key", "k"), ("--set", "conformal.mondrian=k")])
def test_whole_groups_without_labels_are_not_judged(replay, split):
    rows = [(n % 50, p, "" if n % 5 else y) for n, (p, y) in enumerate(noisy(2000))]
    run = replay(table("k,p,y", rows), *SERVED, *split, *STRICT)
    assert verdict(run) == "not_judged" and "never got a label" in reasons(run)


def test_labels_that_catch_up_are_judged(replay):
    labels = [{"id": n, "y": y} for n, (_, y) in enumerate(noisy(1000))]
    records = [record for n in range(1000) for record in ({"id": n, "p": 0}, *labels[n : min(n + 1, 100)])]
    run = replay(lines(records + labels[100:]), *SERVED, *JOINED)
    assert run.summary["verdict"] == "kept_with_warnings"


def test_labels_under_other_ids_are_not_judged(replay):
    pairs = [
        ({"id": n, "p": p}, {"id": n if n % 4 else f"#{n}", "y": y}) for n, (p, y) in enumerate(noisy(400))
    ]
    run = replay(lines(record for pair in pairs for record in pair), *SERVED, *JOINED, *STRICT)
    assert verdict(run) == "not_judged" and "25% of the labels found no prediction" in reasons(run)


@pytest.mark.parametrize("task", [[], ["--task", "classification"], ["--model", "ridge"]])
def test_each_level_counts_from_when_it_is_warm(replay, task):
    rng = Random(0)
    log = table("x,y", [(rng.random(), rng.randrange(2)) for _ in range(300)])
    run = replay(log, "--target", "y", "--epsilon", "0.1,0.001", *task)
    assert [level["scored"] for level in run.summary["levels"]] == [291, 0]
    assert "0.1% never warmed up" in reasons(run)


def test_a_full_store_gives_up_its_oldest_and_a_fault_still_pages(replay):
    rng, records = Random(0), []
    for id in range(3000):
        label = {"id": id, "y": rng.gauss(0, 1 if id < 2000 else 200)}
        records += [{"id": id, "p": 0}, *[label] * (rng.random() < 0.7)]
    run = replay(lines(records), *SERVED, *JOINED, "--set", "labels.max_pending=100", *STRICT)
    assert (run.status, run.summary["labelled"]) == (3, len(records) - 3000)
    assert run.summary["alerts_by_kind"]["under_coverage"] == 1


def test_inputs_past_the_limit_are_named(replay):
    rng, names = Random(0), [f"f{n:02}" for n in range(40)]
    run = replay(
        table(",".join([*names, "p,y"]), [[rng.random() for _ in range(42)] for _ in range(50)]),
        *SERVED,
        *STRICT,
    )
    assert verdict(run) == "kept_with_warnings" and ", ".join(names[32:]) in run.summary["warnings"][0]


class TestOrder:
    ROWS = tuple((START + 60 * n, *row) for n, row in enumerate(noisy(5000, lambda n: 1 if n < 4000 else 10)))

    @pytest.mark.parametrize(
        "rows", [ROWS[::-1], Random(0).sample(ROWS, len(ROWS))], ids=["newest first", "shuffled"]
    )
    def test_a_log_out_of_order_is_sorted(self, replay, rows):
        run = replay(table("t,p,y", rows), *SERVED, "--time", "t")
        assert run.events("alerts") == replay("log.csv", *SERVED, "--time", "t", "--sort", out="b").events(
            "alerts"
        )
        assert "scores_larger" in run.summary["alerts_by_kind"]

    def test_disorder_that_shows_late_is_refused(self, replay):
        run = replay(table("t,p,y", self.ROWS[2500:] + self.ROWS[:2500]), *SERVED, "--time", "t")
        assert (run.status, "--sort" in run.err, run.summary) == (2, True, None)
        assert replay("log.csv", *SERVED, "--time", "t", "--set", "log.order=file").status == 0

    def test_late_arrivals_and_a_key_at_a_time_keep_their_order(self, replay):
        rng = Random(0)
        rows = [(key, t + rng.randrange(600), p, y) for key in "ab" for t, p, y in self.ROWS[:1500]]
        run = replay(table("k,t,p,y", rows), *SERVED, "--time", "t", "--key", "k")
        assert [event["id"] for event in run.events("predictions")] == list(map(str, range(3000)))

    def test_a_file_of_labels_is_sorted(self, replay):
        examples = table("id,t,p", [(n, t, p) for n, (t, p, _) in enumerate(self.ROWS[:300])])
        labels = table(
            "id,t,y", [(n, t + 1, y) for n, (t, _, y) in enumerate(self.ROWS[:300])][::-1], "labels.csv"
        )
        run = replay(examples, "--labels", labels, *SERVED, "--time", "t")
        assert [event["seq"] for event in run.events("outcomes")] == list(range(300)) and run.summary[
            "scored"
        ] == 291


def test_a_label_without_a_value_is_no_reuse_of_its_id(replay):
    rng, records = Random(0), []
    for number in range(300):
        records += [
            {"id": number, "x": rng.random()},
            {"id": number, "y": None},
            {"id": number, "y": rng.random()},
        ]
    summary = replay(lines(records), "--target", "y", *JOINED).summary
    assert (summary["labelled"], summary["counters"].get("ids_reused", 0), summary["verdict"]) == (
        300,
        0,
        "kept",
    )
