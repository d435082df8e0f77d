"""Posting one alert to a generic or a Slack-style webhook."""

import html

import msgspec

from streamcp import web
from streamcp.monitors import Alert

# The receiver objects to this alert itself, so sending it for ever would hold up the rest.
_ABOUT_THE_BODY = (400, 413, 422)


class Undelivered(Exception):
    """The message never holds the address, which may be a secret."""

    def __init__(self, cause: str, hopeless: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.hopeless, self.retry_after = hopeless, retry_after


def slack_body(pipeline: str, alert: Alert) -> bytes:
    state = alert.severity if alert.status == "firing" else "resolved"
    whose = pipeline if alert.key is None else f"{pipeline}, key {alert.key}"
    text = f"[{state}] {alert.kind} in {whose}\n{alert.message}"
    return msgspec.json.encode({"text": html.escape(text, quote=False), "mrkdwn": False})


def post(url: str, body: bytes, pipeline: str, delivery: str, timeout: float) -> None:
    headers = {"Content-Type": "application/json", "Streamcp-Pipeline": pipeline, "Idempotency-Key": delivery}
    try:
        answer = web.request(url, headers, timeout, body=body)
    except web.NoAnswer as error:
        raise Undelivered(error.kind) from None
    if not 200 <= answer.status < 300:
        raise Undelivered(f"status {answer.status}", answer.status in _ABOUT_THE_BODY, answer.retry_after)
