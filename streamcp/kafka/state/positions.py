"""Where a shard resumes, and the checks that it can do so without losing or repeating anything."""

from typing import Literal

from streamcp.engine.controls import KEYS
from streamcp.errors import Stopped
from streamcp.kafka.client.transport import Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.state.stored import START_AFRESH, Cursor, LaneCursor
from streamcp.release import __version__
from streamcp.settings.changes import shape_of, tuning_of

Policy = Literal["stored", "group", "earliest", "latest"]
KEEP_OFFSETS = "`streamcp state reset CONFIG --offsets stored`"


def group_offsets(cluster: Cluster, number: int, cursor: Cursor) -> dict[Partition, int]:
    """The offsets that the consumer group holds beside this cursor."""
    lanes = {Partition(cluster.topics.lanes[name], number): lane.next for name, lane in cursor.lanes.items()}
    return cursor.input_offsets | lanes


def checked(
    cluster: Cluster, number: int, stored: Cursor | None, lost: dict[Partition, int] | None = None
) -> Cursor:
    """Given `lost`, it goes on past what retention has deleted, and notes there how many offsets that was."""
    if stored:
        cluster.topics.follow_growth(cluster.admin.partition_counts(cluster.topics.inputs))
        _require_same_topics(cluster, stored.counts)
        if stored.group not in ("", cluster.topics.group):
            raise Stopped(
                f"{cluster.topics.state} belongs to the group {stored.group}, and two groups would each write every "
                f"output. Put kafka.group back; or stop that group's workers, and {KEEP_OFFSETS} hands it over"
            )
        for topic in cluster.topics.made_anew(stored.ids):
            raise Stopped(
                f"the topic {topic} was made anew, so its offsets are void. {KEEP_OFFSETS} reads it from its start"
            )
    cursor = stored or moved(cluster, number, None, "earliest")
    offsets = group_offsets(cluster, number, cursor)
    # A group's offsets expire when it is idle, so only one that is there can disagree.
    for partition, offset in cluster.inbox.reader.committed(list(offsets)).items():
        if stored is None:
            raise Stopped(
                f"the group {cluster.topics.group} has read {partition}, but {cluster.topics.state} holds no state for "
                f"it. If another program uses that group, set kafka.group. If the state was deleted, {START_AFRESH}"
            )
        if offset != offsets[partition]:
            raise Stopped(
                f"the group's offset in {partition} was reset from {offsets[partition]} to {offset}, and a model "
                f"cannot unlearn. {KEEP_OFFSETS} undoes the reset, and `--offsets group` accepts it for the inputs"
            )
    if new := [partition for partition in cluster.topics.inputs_of(number) if partition not in offsets]:
        offsets |= (firsts := cluster.admin.offsets(new, "start"))
        cursor.inputs = [*cursor.inputs, *((*partition, offset) for partition, offset in firsts.items())]
    floors = {
        Partition(cluster.topics.lanes[name], number): lane.floor for name, lane in cursor.lanes.items()
    }
    starts, ends = cluster.admin.offsets(list(offsets), "start"), cluster.admin.offsets(list(offsets), "end")
    for partition, needed in (offsets | floors).items():
        if needed < starts[partition] and lost is not None:
            lost[partition] = starts[partition] - needed
        elif needed < starts[partition]:
            raise Stopped(
                f"retention has deleted offsets {needed} to {starts[partition] - 1} of {partition}, which are "
                f"still needed. Raise the topic's retention; then {KEEP_OFFSETS} goes on without them, as "
                'kafka.after_retention = "continue" always would'
            )
        if offsets[partition] > ends[partition]:
            raise Stopped(
                f"{partition} ends at offset {ends[partition]}, but {offsets[partition]} had been read: the topic "
                "was made anew or cut short. `streamcp state reset CONFIG --offsets earliest` reads it from its start"
            )
    return moved(cluster, number, cursor, "stored") if lost else cursor


def moved(cluster: Cluster, number: int, stored: Cursor | None, policy: Policy) -> Cursor:
    """A cursor that fits the topics as they are now. The policy is for the inputs."""
    admin, topics = cluster.admin, cluster.topics
    inputs = topics.inputs_of(number)
    lanes = {name: Partition(topic, number) for name, topic in topics.lanes.items()}
    starts, ends = (admin.offsets([*inputs, *lanes.values()], edge) for edge in ("start", "end"))
    void = topics.made_anew(stored.ids) if stored else []
    kept = stored.input_offsets if stored and policy != "earliest" else {}
    wanted = {partition: offset for partition, offset in kept.items() if partition.topic not in void}
    if policy == "latest":
        wanted = admin.offsets(inputs, "stable")
    elif policy == "group" or (policy == "stored" and not stored):
        wanted |= cluster.inbox.reader.committed(inputs)

    def within(partition: Partition, offset: int) -> int:
        return offset if starts[partition] <= offset <= ends[partition] else starts[partition]

    earlier = stored.lanes if stored else {}
    if stored is None and policy != "earliest":
        read = cluster.inbox.reader.committed(list(lanes.values()))
        earlier = {name: LaneCursor(read[p], read[p]) for name, p in lanes.items() if p in read}
    cursors = {}
    for name, partition in lanes.items():
        is_new = partition.topic in void or (stored and partition.topic not in stored.counts)
        lane = LaneCursor() if is_new else earlier.get(name, LaneCursor())
        cursor = cursors[name] = LaneCursor(
            within(partition, lane.next), within(partition, lane.floor), lane.digest
        )
        cursor.next_entry = lane.next_entry if cursor.next == lane.next else 0
        cursor.floor_entry = lane.floor_entry if cursor.floor == lane.floor else 0
    offsets = [(*partition, within(partition, wanted.get(partition, 0))) for partition in sorted(inputs)]
    shape, tuning = (
        (stored.shape, stored.tuning) if stored else (shape_of(cluster.settings), tuning_of(cluster.settings))
    )
    levels, release = (stored.levels, stored.release) if stored else ([], __version__)
    if stored and (topics.log in void or KEYS not in earlier or topics.log not in stored.counts):
        levels = [(0, levels[-1][1])]  # their offsets were another log's
    return Cursor(
        shape, topics.shaping_counts, offsets, cursors, topics.group, topics.ids, tuning, levels, release
    )


def require_same_internal_counts(cluster: Cluster, counts: dict[str, int]) -> None:
    now = cluster.topics.counts
    for topic in cluster.topics.internal:
        if now[topic] != (before := counts.get(topic, now[cluster.topics.state])):
            raise Stopped(
                f"the topic {topic} has {now[topic]} partitions where the state expects {before}, which would part "
                f"keys from their models. Give {' and '.join(cluster.topics.internal)} one count; then "
                f"{KEEP_OFFSETS} moves the keys"
            )


def _require_same_topics(cluster: Cluster, counts: dict[str, int]) -> None:
    require_same_internal_counts(cluster, counts)
    now = cluster.topics.shaping_counts
    for topic in sorted(now.keys() | counts.keys()):
        if topic not in now or topic not in counts:
            change = (
                f"the topic {topic} has been {'added to' if topic in now else 'taken out of'} the settings"
            )
        elif now[topic] < counts[topic]:
            change = f"the topic {topic} had {counts[topic]} partitions and now has {now[topic]}"
        else:
            continue
        raise Stopped(f"{change}. {KEEP_OFFSETS} accepts that, and reads what is new from its start")
