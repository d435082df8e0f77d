"""Avro messages to JSON."""
