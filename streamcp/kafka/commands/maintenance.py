"""`streamcp state`: export, import and reset."""

import copy
import logging
import zlib
from collections.abc import Collection, Iterator
from itertools import chain

from streamcp.engine import Engine
from streamcp.engine.controls import BY_ID, KEYS
from streamcp.engine.events import ALERTS, Output, encode
from streamcp.engine.published import ended, take_over
from streamcp.engine.state.description import describe_keys
from streamcp.engine.state.snapshot import MODEL_CODE, PICKLE, RENEWAL, Reset, Snapshot
from streamcp.errors import Refused, Stopped
from streamcp.kafka.client.transport import Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.commands.rewrite import Rewrite, rewriting
from streamcp.kafka.live_changes import restart_keys
from streamcp.kafka.restore import rebuild, require_same_output, way_out
from streamcp.kafka.shard import Shard
from streamcp.kafka.state import positions
from streamcp.kafka.state.reading import read_state, recent_cursor
from streamcp.kafka.state.stored import START_AFRESH, Change, Contents, Cursor
from streamcp.kafka.upgrade import published_incidents
from streamcp.kafka.worker import require_state_key
from streamcp.settings.changes import (
    LEVELS,
    OF_EVENTS,
    OF_THE_MODEL,
    differences,
    require_fit,
    shape_of,
    whole_tuning,
    with_values,
)
from streamcp.text import shown

log = logging.getLogger("streamcp")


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
            require_fit(
                stored.shape, cluster.settings, "Use the settings that it was built with", but=(LEVELS,)
            )
            snapshot.settings[LEVELS] = stored.shape[LEVELS]
            for lane in _as_committed(cluster, contents, stored).lanes:
                (snapshot.keys if lane.name == KEYS else snapshot.by_id).extend(lane.stage.save_all())
    return snapshot


def _as_committed(
    cluster: Cluster, contents: Contents, stored: Cursor, leave_out: tuple[str, ...] = ()
) -> Shard:
    cursor = positions.moved(cluster, contents.partition.number, stored, "stored")
    try:
        shard = cluster.inbox.finish(rebuild(cluster, contents, cursor, leave_out))
    finally:
        for topic in cluster.topics.lanes.values():
            cluster.inbox.close(Partition(topic, contents.partition.number))
    require_same_output(shard)
    return shard


def _in_production(cluster: Cluster, rewrite: Rewrite) -> list[Shard] | None:
    """The shards that are about to be replaced, under the settings that built them. None if they cannot be had."""
    shards = []
    try:
        for contents, stored in zip(rewrite.contents, rewrite.stored, strict=True):
            if stored:
                then = copy.copy(cluster)
                then.settings = with_values(
                    cluster.settings, stored.shape | whole_tuning(stored.tuning, cluster.settings)
                )
                shards.append(_as_committed(then, contents, stored, leave_out=(MODEL_CODE,)))
    except (Refused, Stopped):
        return None
    return shards


def _end_incidents(
    cluster: Cluster, rewrite: Rewrite, shards: list[Shard] | None, but: Collection[str] = ()
) -> None:
    incidents = (
        published_incidents(cluster)
        if shards is None
        else (alert for shard in shards for lane in shard.lanes for alert in lane.stage.census().incidents)
    )
    for alert in ended(alert for alert in incidents if alert.incident not in but):
        rewrite.outputs.append(cluster.topics.output(ALERTS, alert.key, encode(alert)))


def import_state(cluster: Cluster, data: bytes, replace: bool) -> tuple[int, int]:
    """Return how many keys there are, and how many open incidents."""
    require_state_key(cluster.settings)
    try:
        # What cannot be loaded must not reach the topic.
        engine = Engine.restore(cluster.settings, data)
    except Stopped as error:
        raise Refused(str(error)) from None
    with rewriting(cluster, None) as rewrite:
        if not replace and any(contents.message_keys(KEYS) for contents in rewrite.contents):
            raise Refused(f"{cluster.topics.state} holds state already; pass --replace to discard it")
        shards, incidents = _in_production(cluster, rewrite), engine.keys.census().incidents
        _end_incidents(cluster, rewrite, shards, but={alert.incident for alert in incidents})
        lanes = [lane for shard in shards or () for lane in shard.lanes]
        before = {
            key: state for lane in lanes if lane.name == KEYS for key, state in lane.stage.members.items()
        }
        rewrite.keys[BY_ID] = engine.by_id.save_all()
        if shards and before:
            same_events = set(OF_EVENTS).isdisjoint(
                differences(shards[0].resumed.shape, shape_of(cluster.settings))
            )
            take_over(engine.keys, list(engine.keys.names), before, same_events)
            by_id = [lane.stage.save_all() for lane in lanes if lane.name == BY_ID and same_events]
            rewrite.keys[BY_ID] = list(chain.from_iterable(by_id))
        elif shards is None:
            log.warning(
                "streamcp: the state that is there cannot be read, so the file's pending predictions are kept"
            )
        rewrite.keys[KEYS] = engine.keys.save_all()
        rewrite.commit(Change(0, 0, "import", checksum=zlib.crc32(data), took_over=bool(before)))
    return len(describe_keys(rewrite.keys[KEYS])), len(incidents)


def reset_all(cluster: Cluster, policy: positions.Policy | None) -> None:
    """Works whatever is wrong with the state."""
    with rewriting(cluster, policy or "stored") as rewrite:
        _end_incidents(cluster, rewrite, _in_production(cluster, rewrite) or None)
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


def running_cursor(cluster: Cluster) -> Cursor:
    """For a change that goes through the log."""
    cluster.topics.find(cluster.admin, cluster.topics.every)
    if (cursor := recent_cursor(cluster)) is None:
        raise Refused(f"{cluster.topics.state} holds no state yet, so there is nothing to change")
    if not cursor.release and cluster.admin.member_count(cluster.topics.group):
        raise Stopped("workers of streamcp 1.0.0 are running, and cannot take a change. Upgrade them first")
    return cursor


def reset_keys(cluster: Cluster, what: Reset, keys: list[str | None]) -> None:
    """Through the log, so workers may be running."""
    require_state_key(cluster.settings)
    cursor, unseen = running_cursor(cluster), set(keys)
    for number in sorted({cluster.topics.lane_of(KEYS, key).number for key in keys}):
        contents = cluster.inbox.finish(read_state(cluster, number))
        if stored := contents.cursor:
            require_fit(
                stored.shape, cluster.settings, way_out(stored.shape, cluster.settings), but=(LEVELS,)
            )
            for lane in _as_committed(cluster, contents, stored).lanes:
                unseen -= lane.stage.names if lane.name == KEYS else set()
    _require_known(unseen)
    restart_keys(cluster, cursor, what, keys)


def _require_known(unseen: set[str | None]) -> None:
    if unseen:
        raise Refused(f"--key: the state has no key {shown(min(unseen, key=str))}; nothing was changed")


def reset_some(
    cluster: Cluster,
    what: Reset | None,
    keys: list[str | None] | None,
    policy: positions.Policy | None,
    accept: bool = False,
) -> None:
    """Rebuilds every key without checking its output, changes what is asked, and saves them all."""
    require_state_key(cluster.settings)
    with rewriting(cluster, policy) as rewrite:
        unseen, out = set(keys or ()), list[Output]()
        for number in range(rewrite.shards):
            for lane in _rebuilt(cluster, rewrite, number, what == "model" and keys is None, accept).lanes:
                if what and lane.name == KEYS:
                    unseen -= lane.stage.names
                    for key in [key for key in lane.stage.names if keys is None or key in keys]:
                        lane.stage.reset(key, what)
                    out += lane.stage.results().outputs()
                    lane.collect_forwarded()
                rewrite.keys[lane.name] += lane.stage.save_all()
                rewrite.outputs += lane.messages()
        _require_known(unseen)
        for output in out:
            key = getattr(output.event, "key", None)
            rewrite.outputs.append(cluster.topics.output(output.channel, key, output.to_json()))
        rewrite.commit(Change(0, 0, what, keys) if what else None)


def _rebuilt(cluster: Cluster, rewrite: Rewrite, number: int, models_go: bool, accept: bool) -> Shard:
    contents, cursor, stored = rewrite.contents[number], rewrite.cursors[number], rewrite.stored[number]
    if stored:
        advice = f"Put them back, or {START_AFRESH}" if models_go else way_out(stored.shape, cluster.settings)
        require_fit(
            stored.shape, cluster.settings, advice, but=(*(OF_THE_MODEL if models_go else ()), LEVELS)
        )
    try:
        require_fit(cursor.shape, cluster.settings, "", but=(LEVELS,))
        shard = cluster.inbox.finish(rebuild(cluster, contents, cursor, leave_out=(MODEL_CODE,) * accept))
    except Stopped:
        if not models_go:
            raise
        shard = cluster.inbox.finish(
            rebuild(cluster, contents, cursor, leave_out=("model", PICKLE, MODEL_CODE, RENEWAL))
        )
    for lane in shard.lanes:
        if rewrite.keys_move(number):
            # Keys are about to move, so what the log still holds for them here must be finished here.
            end = cluster.admin.offsets([lane.partition], "end")[lane.partition]
            for message in cluster.inbox.until(lane.partition, end):
                lane.take(message) if message else cluster.inbox.poll(0.1)
            cursor.lanes[lane.name].next, cursor.lanes[lane.name].next_entry = max(lane.next, end), 0
        cluster.inbox.close(lane.partition)
    return shard
