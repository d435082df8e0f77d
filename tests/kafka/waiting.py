"""A stream whose silence means 0. Every label is 1, and on time."""

from random import Random

START, WAIT, EVENTS = 1_700_000_000, 600, 600
FIELDS = {"target": "y", "key": "shop", "time": "at", "prediction": "p"}
LABELS = {"wait": WAIT, "default": 0}
SECTIONS = {"fields": FIELDS, "labels": LABELS, "model": {"task": "classification"}}


def stream(seed, start=0, stop=EVENTS, by_id=True, timed=True):
    """Examples a minute apart, and the labels of some."""
    examples, labels = [], []
    for number in range(start, stop):
        rng, shop, at = Random(f"{seed} {number}"), f"s{number % 3}", START + 60 * number
        examples.append({"id": number, "shop": shop, "at": at, "p": rng.random()})
        if rng.random() < 0.6:
            own = ({} if by_id else {"shop": shop}) | ({"at": at + rng.randrange(WAIT)} if timed else {})
            labels.append({"id": number, "y": 1} | own)
    return examples, labels


def assert_none_lost(outcomes, labels):
    positive = {str(label["id"]) for label in labels}
    wrong = [outcome for outcome in outcomes if (outcome["y"] == "1") != (outcome["id"] in positive)]
    assert not wrong, wrong
