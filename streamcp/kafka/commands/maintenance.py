"""`streamcp state`: export, import and reset."""

import zlib
from collections.abc import Iterator

from streamcp.engine import Engine
from streamcp.engine.controls import BY_ID, KEYS
from streamcp.engine.events import Output
from streamcp.engine.state.description import describe_keys
from streamcp.engine.state.snapshot import PICKLE, Reset, Snapshot
from streamcp.errors import Refused, Stopped
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.commands.rewrite import Rewrite, rewriting
from streamcp.kafka.restore import read_state, rebuild, require_same_output, way_out
from streamcp.kafka.shard import Shard
from streamcp.kafka.state import positions
from streamcp.kafka.state.stored import START_AFRESH, Change, Contents
from streamcp.kafka.worker import require_state_key
from streamcp.settings.changes import OF_THE_MODEL, require_fit, shape_of
from streamcp.text import shown


def stored_contents(cluster: Cluster) -> Iterator[Contents]:
    cluster.topics.find(cluster.admin, cluster.topics.every)
    for number in range(cluster.topics.counts[cluster.topics.state]):
        yield cluster.inbox.finish(read_state(cluster, number))


def export_state(cluster: Cluster) -> Snapshot:
    """The state as of each shard's latest commit. Workers may be running."""
    require_state_key(cluster.settings)
    snapshot = Snapshot(shape_of(cluster.settings), [])
    for contents in stored_contents(cluster):
        if stored := contents.cursor:
            require_fit(stored.shape, cluster.settings, "Use the settings that it was built with")
            cursor = positions.moved(cluster, contents.partition.number, stored, "stored")
            shard = cluster.inbox.finish(rebuild(cluster, contents, cursor))
            require_same_output(shard)
            for lane in shard.lanes:
                cluster.inbox.close(lane.partition)
                (snapshot.keys if lane.name == KEYS else snapshot.by_id).extend(lane.stage.save_all())
    return snapshot


def import_state(cluster: Cluster, data: bytes, replace: bool) -> tuple[int, int]:
    """Return how many keys there are, and how many open incidents."""
    require_state_key(cluster.settings)
    try:
        # What cannot be loaded must not reach the topic.
        engine = Engine.restore(cluster.settings, data)
        snapshot = Snapshot.from_bytes(engine.snapshot())
    except Stopped as error:
        raise Refused(str(error)) from None
    with rewriting(cluster, None) as rewrite:
        if not replace and any(contents.message_keys(KEYS) for contents in rewrite.contents):
            raise Refused(f"{cluster.topics.state} holds state already; pass --replace to discard it")
        rewrite.keys[KEYS] = snapshot.keys
        rewrite.keys[BY_ID] = snapshot.by_id
        rewrite.commit(Change(0, 0, "import", checksum=zlib.crc32(data)))
    census = engine.keys.census()
    return len(describe_keys(snapshot.keys)), len(census.incidents)


def reset_all(cluster: Cluster, policy: positions.Policy | None) -> None:
    """Loads nothing, so it works whatever is wrong with the state."""
    with rewriting(cluster, policy or "stored") as rewrite:
        for number in range(rewrite.shards):
            if policy in ("earliest", "latest"):
                rewrite.skip_backlog(number)
            elif rewrite.keys_move(number) and rewrite.has_backlog(number):
                raise Stopped(
                    f"{cluster.topics.log} holds records that were placed under its old partition count. Finish them "
                    f"first, under the settings that built the state, with {positions.KEEP_OFFSETS}; or pass "
                    "--offsets earliest to read all again, or --offsets latest to drop them"
                )
        rewrite.commit(Change(0, 0, "all"))


def reset_some(
    cluster: Cluster, what: Reset | None, keys: list[str | None] | None, policy: positions.Policy | None
) -> None:
    """Rebuilds every key without checking its output, changes what is asked, and saves them all."""
    require_state_key(cluster.settings)
    with rewriting(cluster, policy) as rewrite:
        unseen, out = set(keys or ()), list[Output]()
        for number in range(rewrite.shards):
            for lane in _rebuilt(cluster, rewrite, number, what == "model" and keys is None).lanes:
                if what and lane.name == KEYS:
                    unseen -= lane.stage.names
                    for key in [key for key in lane.stage.names if keys is None or key in keys]:
                        lane.stage.reset(key, what)
                    out += lane.stage.results().outputs()
                rewrite.keys[lane.name] += lane.stage.save_all()
                rewrite.outputs += lane.messages()
        if unseen:
            raise Refused(f"--key: the state has no key {shown(min(unseen, key=str))}; nothing was changed")
        for output in out:
            key = getattr(output.event, "key", None)
            rewrite.outputs.append(cluster.topics.output(output.channel, key, output.to_json()))
        rewrite.commit(Change(0, 0, what, keys) if what else None)


def _rebuilt(cluster: Cluster, rewrite: Rewrite, number: int, models_go: bool) -> Shard:
    contents, cursor, stored = rewrite.contents[number], rewrite.cursors[number], rewrite.stored[number]
    if stored:
        advice = f"Put them back, or {START_AFRESH}" if models_go else way_out(stored.shape, cluster.settings)
        require_fit(stored.shape, cluster.settings, advice, but=OF_THE_MODEL if models_go else ())
    try:
        require_fit(cursor.shape, cluster.settings, "")
        shard = cluster.inbox.finish(rebuild(cluster, contents, cursor))
    except Stopped:
        if not models_go:
            raise
        shard = cluster.inbox.finish(rebuild(cluster, contents, cursor, leave_out=("model", PICKLE)))
    for lane in shard.lanes:
        if rewrite.keys_move(number):
            # Keys are about to move, so what the log still holds for them here must be finished here.
            end = cluster.admin.offsets([lane.partition], "end")[lane.partition]
            for message in cluster.inbox.until(lane.partition, end):
                lane.take(message) if message else cluster.inbox.poll(0.1)
            cursor.lanes[lane.name].next, cursor.lanes[lane.name].next_entry = max(lane.next, end), 0
        cluster.inbox.close(lane.partition)
    return shard
