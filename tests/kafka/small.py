"""A small keyed stream, fed a slice at a time."""

import json
import random

from confluent_kafka.admin import AdminClient

from tests.support.pipeline import by_key

FIELDS = {"target": "y", "key": "shop"}


def administer(pipeline, action, *requests):
    admin = AdminClient({"bootstrap.servers": pipeline.settings.kafka.bootstrap})
    for done in getattr(admin, action)(list(requests)).values():
        done.result()


def rows(pipeline, start, stop):
    lines = []
    for number in range(start, stop):
        draw = random.Random(number)
        x, scale = draw.random(), 1 if number < 1500 else 8
        lines.append(
            json.dumps({"id": number, "shop": f"s{number % 4}", "x": x, "y": x + draw.gauss(0, scale)})
        )
    path = pipeline.folder / f"rows-{start}-{stop}.jsonl"
    path.write_text("\n".join(lines))
    return path


def feed(pipeline, start, stop):
    pipeline.command("feed", rows(pipeline, start, stop), "--config", pipeline.config)


def serve(pipeline, start, stop, total=None):
    """Feed some rows, and return a worker that has committed them."""
    worker = pipeline.start()
    feed(pipeline, start, stop)
    pipeline.wait_for("outcomes", total or stop)
    return worker


def assert_equals(pipeline, replayed):
    for output in ("predictions", "outcomes", "alerts"):
        assert by_key(pipeline.read(output)) == by_key(replayed[output]), output
