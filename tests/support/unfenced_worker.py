"""The frozen worker with its fence broken: it commits as no member of the group, which brokers do not check."""

import sys
from pathlib import Path

from confluent_kafka import Consumer
from kafka.structs import ConsumerGroupMetadata

from streamcp.cli import main
from streamcp.kafka.commit import Transactions
from streamcp.settings.files import load_settings
from tests.support.frozen_worker import freeze_once


def proof_of_nothing(settings):
    if settings.kafka.client == "kafka-python":
        return ConsumerGroupMetadata(settings.name, -1, "", None)
    outsider = Consumer({"bootstrap.servers": settings.kafka.bootstrap, "group.id": settings.name})
    proof = outsider.consumer_group_metadata()
    outsider.close()
    return proof


if __name__ == "__main__":
    commit, proof = Transactions.commit, proof_of_nothing(load_settings(Path(sys.argv[2]), []))
    freeze_once(
        lambda self, messages, offsets, grant: commit(self, messages, offsets, grant._replace(proof=proof))
    )
    sys.exit(main())
