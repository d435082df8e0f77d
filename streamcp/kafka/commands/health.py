"""How a pipeline is doing now, from the end of each shard's state. It writes nothing to the cluster."""

import time
from collections import Counter, defaultdict
from typing import Any

import msgspec

from streamcp.kafka.client.transport import Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.glance import Glance, gravest
from streamcp.kafka.state.reading import recent_cursors
from streamcp.kafka.state.stored import Cursor
from streamcp.summary.lately import RecentLevel, worst_of
from streamcp.summary.verdict import counted

MOST_INCIDENTS = 20


def health(cluster: Cluster) -> dict[str, Any]:
    """docs/commands.md has each field."""
    topics = cluster.topics
    topics.find(cluster.admin, [*topics.inputs, *topics.internal])
    cursors = recent_cursors(cluster, topics.partitions(topics.state))
    glances = [cursor.glance for cursor in cursors.values() if cursor.glance]
    by_level = defaultdict(list)
    for level in (level for own in glances for level in own.levels):
        by_level[level.epsilon].append(level)
    last_label = max((own.last_label for own in glances if own.last_label), default=None)
    worst = worst_of(key for own in glances for key in own.worst) if cluster.settings.fields.key else []
    figures = {
        "workers": cluster.admin.member_count(topics.group),
        "partitions": topics.counts[topics.log],
        "lag": _lag(cluster, cursors),
        **{name: sum(getattr(own, name) for own in glances) for name in ("keys", "pending", "early")},
        "seconds_since_label": last_label and round(max(0.0, time.time() - last_label), 1),
        "levels": list(map(_level, by_level.values())),
        "open": dict(sum((Counter(own.open) for own in glances), Counter[str]())),
        "incidents": msgspec.to_builtins(
            gravest(a for own in glances for a in own.incidents)[:MOST_INCIDENTS]
        ),
        "worst_keys": [
            {"key": own.key, "error_rate": own.error_rate, "labels": round(own.labels)} for own in worst
        ],
    }
    verdict, reasons = _verdict(figures, glances, cluster.settings.flags_anomalies)
    return {"name": cluster.settings.name, "verdict": verdict, "verdict_reasons": reasons} | figures


def _level(parts: list[RecentLevel]) -> dict[str, Any]:
    labels, misses, bounded, size = (
        sum(getattr(own, name) for own in parts) for name in RecentLevel.__struct_fields__[1:]
    )
    return {
        "epsilon": parts[0].epsilon,
        "labels": round(labels),
        "error_rate": misses / labels if labels else None,
        "mean_size": size / bounded if bounded else None,
    }


def _lag(cluster: Cluster, cursors: dict[int, Cursor]) -> dict[str, int]:
    topics, read = cluster.topics, dict[Partition, int]()
    for number, cursor in cursors.items():
        read |= cursor.input_offsets | {
            Partition(topics.lanes[name], number): own.next for name, own in cursor.lanes.items()
        }
    every = [p for topic in (*topics.inputs, *topics.lanes.values()) for p in topics.partitions(topic)]
    starts, ends = (cluster.admin.offsets(every, edge) for edge in ("start", "stable"))
    lag = {"inputs": 0, "internal": 0}
    for partition in every:
        behind = ends[partition] - read.get(partition, starts[partition])
        lag["inputs" if partition.topic in topics.inputs else "internal"] += max(0, behind)
    return lag


def _verdict(figures: dict[str, Any], glances: list[Glance], needs_no_labels: bool) -> tuple[str, list[str]]:
    pages, warnings = (figures["open"].get(severity, 0) for severity in ("critical", "warning"))
    is_scored = needs_no_labels or any(level["labels"] for level in figures["levels"])
    found = (
        ("not_judged", not figures["workers"], "No worker is running, so the rest is as they left it."),
        ("broken", pages, f"Regions miss too often: {counted(pages, 'page')} open."),
        ("not_judged", any(own.has_gap for own in glances), "Much of the stream is not being judged."),
        ("not_judged", not is_scored, "No label has been scored yet."),
        (
            "kept_with_warnings",
            warnings,
            f"There is something to look at: {counted(warnings, 'warning')} open.",
        ),
    )
    holding = [(verdict, reason) for verdict, holds, reason in found if holds]
    return holding[0][0] if holding else "kept", [reason for _, reason in holding]
