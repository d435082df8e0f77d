"""The transport on confluent-kafka."""

from streamcp.kafka.client.confluent.admin import ConfluentAdmin
from streamcp.kafka.client.confluent.group import ConfluentGroup
from streamcp.kafka.client.confluent.producer import ConfluentProducer
from streamcp.kafka.client.confluent.reader import ConfluentReader
from streamcp.kafka.client.renewing_admin import RenewingAdmin
from streamcp.kafka.client.renewing_reader import RenewingReader
from streamcp.settings.sections import Kafka


class ConfluentTransport:
    def __init__(self, kafka: Kafka) -> None:
        self.kafka = kafka

    def admin(self) -> RenewingAdmin:
        return RenewingAdmin(self.kafka, lambda timeout: ConfluentAdmin(self.kafka, timeout))

    def reader(self, group: str) -> RenewingReader:
        return RenewingReader(self.kafka, lambda: ConfluentReader(self.kafka, group))

    def producer(self, transactional_id: str | None) -> ConfluentProducer:
        return ConfluentProducer(self.kafka, transactional_id)

    def group(self, group: str, topic: str) -> ConfluentGroup:
        return ConfluentGroup(self.kafka, group, topic)
