"""Metrics, health, logs and webhooks for `streamcp run`. See docs/metrics.md and docs/deployment.md."""

__all__: list[str] = []
