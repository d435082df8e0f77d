"""The commit: the one place where anything leaves a worker."""

import contextlib

from streamcp.kafka.client.transport import Grant, Outgoing, Partition, Producer, Transport, Unavailable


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
