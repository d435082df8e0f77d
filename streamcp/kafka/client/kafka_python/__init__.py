"""The transport on kafka-python."""

from streamcp.kafka.client.kafka_python.admin import PythonAdmin
from streamcp.kafka.client.kafka_python.connector import Connector
from streamcp.kafka.client.kafka_python.group import PythonGroup
from streamcp.kafka.client.kafka_python.producer import PythonProducer
from streamcp.kafka.client.kafka_python.reader import PythonReader
from streamcp.kafka.client.renewing import RenewingReader
from streamcp.settings.sections import Kafka


class PythonTransport:
    def __init__(self, kafka: Kafka) -> None:
        self._connector = Connector(kafka)

    def admin(self) -> PythonAdmin:
        return PythonAdmin(self._connector)

    def reader(self, group: str) -> RenewingReader:
        return RenewingReader(self._connector.kafka, lambda: PythonReader(self._connector, group))

    def producer(self, transactional_id: str | None) -> PythonProducer:
        return PythonProducer(self._connector, transactional_id)

    def group(self, group: str, topic: str) -> PythonGroup:
        return PythonGroup(self._connector, group, topic)
