"""All that streamcp asks of a Kafka client, and the two clients that answer."""
