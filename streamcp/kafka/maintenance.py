"""`streamcp state`: export, import and reset."""

import zlib
from collections.abc import Iterator

from streamcp.engine import Engine
from streamcp.engine.compatibility import OF_THE_MODEL, require_fit, shape_of
from streamcp.engine.controls import BY_ID, KEYS
from streamcp.engine.description import describe_keys
from streamcp.engine.errors import Refused, Stopped
from streamcp.engine.events import Output
from streamcp.engine.resets import Reset, reset
from streamcp.engine.snapshot import PICKLE, Snapshot
from streamcp.engine.streams import Streams
from streamcp.engine.values import shown
from streamcp.kafka import positions
from streamcp.kafka.link import Link
from streamcp.kafka.restore import read_state, rebuild, require_same_output, way_out
from streamcp.kafka.rewrite import Rewrite, rewriting
from streamcp.kafka.shard import Shard
from streamcp.kafka.state_topic import START_AFRESH, Change, Contents
from streamcp.kafka.worker import require_state_key


def stored_contents(link: Link) -> Iterator[Contents]:
    link.topics.find(link.admin, link.topics.every)
    for number in range(link.topics.counts[link.topics.state]):
        yield link.inbox.finish(read_state(link, number))


def export_state(link: Link) -> Snapshot:
    """The state as of each shard's latest commit. Workers may be running."""
    require_state_key(link.settings)
    snapshot = Snapshot(shape_of(link.settings), [])
    for contents in stored_contents(link):
        if stored := contents.cursor:
            require_fit(stored.shape, link.settings, "Use the settings that it was built with")
            cursor = positions.moved(link, contents.partition.number, stored, "stored")
            shard = link.inbox.finish(rebuild(link, contents, cursor))
            require_same_output(shard)
            for lane in shard.lanes:
                link.inbox.close(lane.partition)
                (snapshot.keys if lane.name == KEYS else snapshot.by_id).extend(lane.keyed.save_all())
    return snapshot


def import_state(link: Link, data: bytes, replace: bool) -> tuple[int, int]:
    """Return how many keys there are, and how many open incidents."""
    require_state_key(link.settings)
    try:
        # What cannot be loaded must not reach the topic.
        engine = Engine.restore(link.settings, data)
        snapshot = Snapshot.from_bytes(engine.snapshot())
    except Stopped as error:
        raise Refused(str(error)) from None
    with rewriting(link, None) as rewrite:
        if not replace and any(contents.message_keys(KEYS) for contents in rewrite.contents):
            raise Refused(f"{link.topics.state} holds state already; pass --replace to discard it")
        rewrite.keys[KEYS] = snapshot.keys
        rewrite.keys[BY_ID] = snapshot.by_id
        rewrite.commit(Change(0, 0, "import", checksum=zlib.crc32(data)))
    return len(describe_keys(snapshot.keys)), sum(
        len(stream.open_incidents) for stream in engine._streams.members.values()
    )


def reset_all(link: Link, policy: positions.Policy | None) -> None:
    """Loads nothing, so it works whatever is wrong with the state."""
    with rewriting(link, policy or "stored") as rewrite:
        for number in range(rewrite.shards):
            if policy in ("earliest", "latest"):
                rewrite.skip_backlog(number)
            elif rewrite.keys_move(number) and rewrite.has_backlog(number):
                raise Stopped(
                    f"{link.topics.log} holds records that were placed under its old partition count. Finish them "
                    f"first, under the settings that built the state, with {positions.KEEP_OFFSETS}; or pass "
                    "--offsets earliest to read all again, or --offsets latest to drop them"
                )
        rewrite.commit(Change(0, 0, "all"))


def reset_some(
    link: Link, what: Reset | None, keys: list[str | None] | None, policy: positions.Policy | None
) -> None:
    """Rebuilds every key without checking its output, changes what is asked, and saves them all."""
    require_state_key(link.settings)
    with rewriting(link, policy) as rewrite:
        unseen, out = set(keys or ()), list[Output]()
        for number in range(rewrite.shards):
            for lane in _rebuilt(link, rewrite, number, what == "model" and keys is None).lanes:
                if what and isinstance(lane.keyed, Streams):
                    unseen -= lane.keyed.members.keys()
                    for key in [key for key in lane.keyed.members if keys is None or key in keys]:
                        reset(lane.keyed, key, what, out)
                rewrite.keys[lane.name] += lane.keyed.save_all()
                rewrite.outputs += lane.messages()
        if unseen:
            raise Refused(f"--key: the state has no key {shown(min(unseen, key=str))}; nothing was changed")
        for output in out:
            key = getattr(output.event, "key", None)
            rewrite.outputs.append(link.topics.output(output.channel, key, output.to_json()))
        rewrite.commit(Change(0, 0, what, keys) if what else None)


def _rebuilt(link: Link, rewrite: Rewrite, number: int, models_go: bool) -> Shard:
    contents, cursor, stored = rewrite.contents[number], rewrite.cursors[number], rewrite.stored[number]
    if stored:
        advice = f"Put them back, or {START_AFRESH}" if models_go else way_out(stored.shape, link.settings)
        require_fit(stored.shape, link.settings, advice, but=OF_THE_MODEL if models_go else ())
    try:
        require_fit(cursor.shape, link.settings, "")
        shard = link.inbox.finish(rebuild(link, contents, cursor))
    except Stopped:
        if not models_go:
            raise
        shard = link.inbox.finish(rebuild(link, contents, cursor, leave_out=("model", PICKLE)))
    for lane in shard.lanes:
        if rewrite.keys_move(number):
            # Keys are about to move, so what the log still holds for them here must be finished here.
            end = link.admin.offsets([lane.partition], "end")[lane.partition]
            for message in link.inbox.until(lane.partition, end):
                lane.take(message) if message else link.inbox.poll(0.1)
            cursor.lanes[lane.name].next = max(lane.next, end)
        link.inbox.close(lane.partition)
    return shard
