"""The job on Quix Streams, exactly once: `python -m benchmarks.peers.quix BOOTSTRAP NAME FOLDER SECONDS`.

Each key's model and quantiles live in the state store. It holds bytes, so they are pickled for each event;
an object kept beside the store would outlive an aborted transaction.
"""

import pickle
import sys

from quixstreams import Application

from benchmarks.peers.intervals import Intervals, linear


def step(example, state):
    stored = state.get_bytes("member")
    model, intervals = pickle.loads(stored) if stored else (linear(), Intervals())
    name, key, y = example.pop("id"), example.pop("key"), example.pop("y")
    prediction = intervals.issue(name, key, None, model.predict_one(example))
    events = prediction, *intervals.settle(prediction, y)
    model.learn_one(example, y)
    state.set_bytes("member", pickle.dumps((model, intervals), pickle.HIGHEST_PROTOCOL))
    return events


def main(bootstrap, name, folder, commit_interval):
    app = Application(
        bootstrap,
        consumer_group=name,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=float(commit_interval),
        state_dir=folder,
    )
    frame = app.dataframe(app.topic(f"{name}.examples")).apply(step, stateful=True)
    # One chain, because Quix copies the value at each branch.
    frame = frame.apply(lambda events: [(at, event) for at, event in enumerate(events) if event], expand=True)
    topics = [app.topic(f"{name}.{output}") for output in ("predictions", "outcomes", "alerts")]
    frame = frame.set_headers(lambda value, *_: [("output", bytes([value[0]]))]).apply(lambda value: value[1])
    frame.to_topic(lambda _value, _key, _time, headers: topics[headers[0][1][0]])
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
