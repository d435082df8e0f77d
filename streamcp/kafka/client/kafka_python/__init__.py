"""The transport on kafka-python."""

from streamcp.kafka.client.kafka_python.admin import PythonAdmin
from streamcp.kafka.client.kafka_python.connector import Connector
from streamcp.kafka.client.kafka_python.group import PythonGroup
from streamcp.kafka.client.kafka_python.producer import PythonProducer
from streamcp.kafka.client.kafka_python.reader import PythonReader
from streamcp.kafka.client.renewing_admin import RenewingAdmin
from streamcp.kafka.client.renewing_reader import RenewingReader
from streamcp.settings.sections import Kafka


class PythonTransport:
    def __init__(self, kafka: Kafka) -> None:
        self._connector = Connector(kafka)

    def admin(self) -> RenewingAdmin:
        return RenewingAdmin(self._connector.kafka, lambda timeout: PythonAdmin(self._connector, timeout))

    def reader(self, group: str) -> RenewingReader:
        return RenewingReader(self._connector.kafka, lambda: PythonReader(self._connector, group))

    def producer(self, transactional_id: str | None) -> PythonProducer:
        return PythonProducer(self._connector, transactional_id)

    def group(self, group: str, topic: str) -> PythonGroup:
        return PythonGroup(self._connector, group, topic)
