"""The transport on kafka-python."""

from streamcp.engine.sections import Kafka
from streamcp.kafka.python_client.admin import PythonAdmin
from streamcp.kafka.python_client.connector import Connector
from streamcp.kafka.python_client.group import PythonGroup
from streamcp.kafka.python_client.producer import PythonProducer
from streamcp.kafka.python_client.reader import PythonReader
from streamcp.kafka.renewing import RenewingReader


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
