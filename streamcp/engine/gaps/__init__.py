"""`monitoring_gap`: noticing that much of a stream is not being judged."""
