import threading

import pytest
from confluent_kafka import KafkaError, KafkaException

from streamcp.kafka.client.confluent.connector import Connector
from streamcp.kafka.client.confluent.producer import ConfluentProducer
from streamcp.kafka.client.transport import Unavailable
from streamcp.settings.sections import Kafka


def test_a_client_that_ignores_its_own_timeout_cannot_hold_the_worker(broker):
    released = threading.Event()

    class Stuck:
        def send_offsets_to_transaction(self, *_):
            released.wait()

        commit_transaction = send_offsets_to_transaction

    producer = ConfluentProducer(Kafka(bootstrap=broker, transaction_timeout="1s"), None)
    producer._producer = Stuck()
    for call in (lambda: producer.send_offsets({}, b""), producer.commit):
        with pytest.raises(Unavailable, match="did not answer"):
            call()
    released.set()


def test_a_fatal_error_between_two_callbacks_is_no_crash():
    with pytest.raises(Unavailable, match="fenced"), Connector(Kafka()).translated():
        raise SystemError from KafkaException(KafkaError(KafkaError._FENCED, "fenced"))
