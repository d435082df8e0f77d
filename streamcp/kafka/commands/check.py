"""Whether a pipeline could start. It creates, joins and writes nothing."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from streamcp.engine import Engine
from streamcp.errors import Refused, Stopped
from streamcp.kafka.client.transport import Message, Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.intake.decoding import Decoder
from streamcp.kafka.intake.schemas import NotYet
from streamcp.kafka.restore import way_out
from streamcp.kafka.state.reading import recent_cursor
from streamcp.kafka.topics import COPIES, IN_SYNC, config_of
from streamcp.kafka.worker import require_state_key
from streamcp.records.record import ANY, LABEL, Record
from streamcp.settings.changes import LEVELS, require_fit
from streamcp.settings.sections import seconds
from streamcp.summary.summary import Summary
from streamcp.summary.verdict import counted

SAMPLE = 500  # of each input's latest messages
Finding = tuple[Literal["ok", "warning", "problem"], str]


def findings(cluster: Cluster) -> Iterator[Finding]:
    kafka = cluster.settings.kafka
    login = f", as {kafka.username}" * bool(kafka.sasl)
    yield "ok", f"Connected to {counted(cluster.admin.broker_count(), 'broker')} at {kafka.bootstrap}{login}"
    for check in (
        *(_topic(cluster, topic) for topic in cluster.topics.every),
        _group(cluster),
        _state(cluster),
        _sample(cluster),
    ):
        try:
            yield from check
        except (Refused, Stopped) as error:
            yield "problem", str(error)


def _topic(cluster: Cluster, topic: str) -> Iterator[Finding]:
    admin, topics = cluster.admin, cluster.topics
    try:
        facts = admin.facts([topic]).get(topic)
    except Stopped as error:
        raise Stopped(f"{topic}: {error}") from None
    if facts is None:
        copies = topics.create(
            admin, topic, cluster.settings.kafka.partitions or -1, topics.wanted_config(topic), only_ask=True
        )
        how = "the brokers' default replication" if copies < 0 else f"replication {copies}"
        yield (
            "warning" if topic in topics.inputs else "ok",
            f"{topic} does not exist. `run` can create it, with {how}",
        )
        return
    topics.counts |= admin.partition_counts([topic])
    needed = {"READ", "DESCRIBE_CONFIGS"} | ({"WRITE"} if topic not in topics.inputs else set())
    if lacking := sorted(needed - (facts.allowed or needed)):
        raise Stopped(
            f"{topic}: this user lacks {' and '.join(name.title().replace('_', '') for name in lacking)} on it"
        )
    config = config_of(admin, topic)
    yield from (("problem", problem) for problem in topics.problems(topic, config))
    in_sync = int(config.get("min.insync.replicas") or IN_SYNC)
    partitions = counted(topics.counts[topic], "partition")
    described = f"{topic} has {partitions}, replication {facts.replicas} and {in_sync} in sync"
    is_frail = admin.broker_count() >= COPIES and not IN_SYNC <= in_sync < facts.replicas
    yield (
        ("warning", f"{described}, so one failed broker can lose its data or hold it up")
        if is_frail
        else ("ok", described)
    )


def _group(cluster: Cluster) -> Iterator[Finding]:
    group = cluster.topics.group
    try:
        cluster.inbox.reader.committed(
            [Partition(topic, 0) for topic in cluster.topics.inputs if topic in cluster.topics.counts]
        )
        allowed = cluster.admin.group_operations(group)
    except Stopped as error:
        raise Stopped(f"the group {group}: {error}") from None
    if allowed and "READ" not in allowed:
        raise Stopped(f"the group {group}: this user lacks Read on it")
    yield (
        "ok",
        f"The group {group} can be described. Write on transactional ids {group}.* cannot be tried without using it",
    )


def _state(cluster: Cluster) -> Iterator[Finding]:
    topics, settings = cluster.topics, cluster.settings
    require_state_key(settings)
    if len({topics.counts[topic] for topic in topics.internal if topic in topics.counts}) > 1:
        yield "problem", f"{' and '.join(topics.internal)} must have one partition count"
    if topics.state in topics.counts and (cursor := recent_cursor(cluster)):
        require_fit(cursor.shape, settings, way_out(cursor.shape, settings), but=(LEVELS,))
        yield "ok", "The stored state fits these settings"


def _sample(cluster: Cluster) -> Iterator[Finding]:
    settings, topics = cluster.settings, cluster.topics
    records = [
        record for topic in topics.inputs if topic in topics.counts for record in _latest(cluster, topic)
    ]
    if not records:
        yield "warning", "The inputs hold no records to try the settings on"
        return
    engine, summary = Engine(settings), Summary(settings)
    summary.understanding.look_at(records)
    summary.add(results := engine.handle_many(records))
    summary.records = len(records)
    summary.take_stock(engine)
    counts = f"{len(results.predictions):,} would be predicted and {len(results.outcomes):,} scored"
    yield (
        "ok" if results.predictions else "problem",
        f"Of the latest {counted(len(records), 'record')}, {counts}",
    )
    for field in summary.understanding.fields():
        yield "ok", "  {name}: {role}".format_map(field) + f" ({field['type']})" * bool(field["type"])
    if results.predictions and not (results.outcomes or settings.flags_anomalies):
        yield (
            "warning",
            f"None of them got a label. Is {settings.fields.target} the right field, and do labels come later?",
        )
    yield from (("warning", warning) for warning in summary.understanding.warnings())
    yield from (("problem", misfit) for misfit in summary.misfits())
    for reason, count in Counter(event.reason for event in results.rejected).most_common():
        first = summary.first_rejections[reason]
        yield (
            "problem" if 2 * count > len(records) else "warning",
            f"{count:,} would be rejected as {reason}, first at {first.position}: {first.message}",
        )


def _latest(cluster: Cluster, topic: str) -> Iterator[Record]:
    inbox, partitions, decoder = cluster.inbox, cluster.topics.partitions(topic), Decoder(cluster.settings)
    starts, ends = (cluster.admin.offsets(partitions, edge) for edge in ("start", "stable"))
    used = [partition for partition in partitions if starts[partition] < ends[partition]][:SAMPLE]
    for partition in used:
        inbox.open(partition, max(starts[partition], ends[partition] - SAMPLE // len(used) - 1), SAMPLE)
    for partition in used:
        for message in inbox.until(partition, ends[partition]):
            if message is None:
                inbox.poll(0.1)
            elif message.value is not None:
                yield _decoded(cluster, decoder, partition, message)
        inbox.close(partition)


def _decoded(cluster: Cluster, decoder: Decoder, partition: Partition, message: Message) -> Record:
    kafka = cluster.settings.kafka
    deadline = time.monotonic() + seconds(kafka.connect_timeout)
    while time.monotonic() < deadline:
        try:
            return decoder.record_of(partition, message, LABEL if partition.topic == kafka.labels else ANY)
        except NotYet:
            time.sleep(0.05)
    raise Stopped(f"the Schema Registry at {kafka.registry} does not answer")
