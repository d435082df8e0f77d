"""The commit: the one place where anything leaves a worker.

The problem
-----------
A model cannot unlearn. A record that it is given twice, or not at all, changes every later prediction of its key. Yet a
worker may be killed at any moment, or freeze and wake to find that another has taken its place. Outputs, state and
read positions must therefore move together or not at all.

One transaction
---------------
Between commits a worker only fills memory. Then one Kafka transaction writes all of it:

    log batches   what intake has read, each record in its key's partition of NAME.log
    outputs       predictions, outcomes, alerts and rejections, from log batches that were committed earlier
    snapshots     of the keys that are due, to NAME.state
    cursors       for each shard, how far it has read its inputs and its log; the last write to its state partition
    offsets       the same positions, as the consumer group's

So a record passes through two commits: one puts it in the log, and a later one publishes what came of it. A
`read_committed` consumer sees each output once.

A commit is due each interval (pace.py), and sooner once COMMIT_BYTES are waiting. It may fall between two entries of a
log batch, so that a slow model holds up nothing (slicing.py). A position in the log is thus an offset and an entry.

Snapshots may lag, because a key's state depends only on its entries in the log:

    NAME.log  ---------+--------------------------+------------------>
      in snapshots   floor   replayed, muted    next   new work

A restore loads the snapshots, replays from `floor` to `next`, and checks a digest of the muted outputs against the
cursor's (restore.py).

The three steps, and a failure in each
--------------------------------------
    step          if it fails                      the worker then
    1. send       nothing is committed             keeps what it holds, reads no more, and tries again
    2. fence      nothing is committed             does the same, less any shard that the group has taken away
    3. commit     `InDoubt`: it may be either      drops every shard, and restores from what the state topic says

After any failure the producer is thrown away. The next has the same transactional id, which makes the brokers finish or
abort what was left open. If the worker is killed instead, the transaction times out.

The fence
---------
Brokers accept the group's offsets only with proof of membership in its present generation. A worker that has lost a
shard has only an old proof, so step 2 fails, and its messages are never committed. That holds only if the shards
written for and the proof come from the same `Grant`.

What if it loses the shard between steps 2 and 3? Its messages reached the brokers in step 1. The successor reads the
state partition to its very end, which an open transaction blocks. So it waits for the verdict, and resumes from the
right cursor either way. That is why sending comes before the fence.
"""

import contextlib

from streamcp.kafka.client.transport import Grant, Outgoing, Partition, Producer, Transport, Unavailable

# Of records and outputs, and as much again of snapshots. The client copies them, so memory holds a multiple of this.
COMMIT_BYTES = 16 * 2**20


class InDoubt(Unavailable):
    """The transaction may or may not have committed. Only the state topic can tell."""


class Transactions:
    def __init__(self, transport: Transport, transactional_id: str) -> None:
        self._transport = transport
        self._id = transactional_id
        self._producer: Producer | None = None

    def open(self) -> Producer:
        """A new producer makes the brokers finish whatever an earlier one with its id left open."""
        self._producer = self._producer or self._transport.producer(self._id)
        return self._producer

    def commit(self, messages: list[Outgoing], offsets: dict[Partition, int], grant: Grant) -> None:
        """Write all or nothing. After `Unavailable` that is not `InDoubt`, it was nothing."""
        producer, failure = self.open(), Unavailable
        try:
            # 1. Outputs, log entries, snapshots and cursors. They are on the brokers before the fence, so a
            #    successor that reads the state topic to its end meets every transaction that can still commit.
            producer.begin()
            producer.send(messages)
            # 2. The fence. Brokers take the offsets only from a member of the group's present generation.
            producer.send_offsets(offsets, grant.proof)
            # 3. The commit.
            failure = InDoubt
            producer.commit()
        except Unavailable as error:
            self.close()
            raise failure(str(error)) from None

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            # A client may fail to flush to a broker that is down. The next `open` fences it anyway.
            with contextlib.suppress(Exception):
                producer.close()
