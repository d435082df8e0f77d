"""What each kind of receiver is sent: a webhook, Slack, or an Alertmanager."""

import html
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Protocol

import msgspec

from streamcp import web
from streamcp.monitors.alerts import SEVERITIES, Alert
from streamcp.ops.notifications import Notifications
from streamcp.release import __version__
from streamcp.settings import Settings
from streamcp.settings.sections import seconds

_TRY_LATER = (408, 425, 429)  # any other 4xx would come again, and hold up the alerts behind it
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"streamcp/{__version__}"}
SLACK_GAP = 1.0  # seconds between messages, which is Slack's limit for a webhook
MISSED_RESENDS = 4  # after so many, Alertmanager ends an alert by itself
MOST_IN_POST = 100


class Undelivered(Exception):
    """The message never holds the address, which may be a secret."""

    def __init__(self, cause: str, hopeless: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.hopeless, self.retry_after = hopeless, retry_after


def post(url: str, body: bytes, headers: dict[str, str], timeout: float) -> None:
    try:
        answer = web.request(url, _HEADERS | headers, timeout, body=body)
    except web.NoAnswer as error:
        raise Undelivered(error.kind) from None
    if not 200 <= answer.status < 300:
        is_permanent = 400 <= answer.status < 500 and answer.status not in _TRY_LATER
        raise Undelivered(f"status {answer.status}", is_permanent, answer.retry_after)


class Receiver(Protocol):
    """A call that raises `Undelivered` has changed nothing."""

    wait: float
    """The seconds for which an alert is held, so that those that follow it can be seen."""

    def send(self, alert: Alert, upcoming: list[Alert], offset: int) -> None: ...

    def recall(self, alert: Alert, upcoming: list[Alert], written: float) -> None:
        """Take note of an alert that has been dealt with."""

    def keep_up(self) -> None:
        """Send what is due by the clock."""


def _authorized(value: str | None) -> dict[str, str]:
    return {"Authorization": value} if value else {}


class Webhook:
    def __init__(self, settings: Settings, count: Callable[[str], None]) -> None:
        self._name, self._alerts, self._count = settings.name, settings.alerts, count
        self._notifications = Notifications(settings.alerts.min_severity)
        self.wait = seconds(settings.alerts.group_wait)

    def send(self, alert: Alert, upcoming: list[Alert], offset: int) -> None:
        if is_wanted := self._notifications.is_wanted(alert, upcoming):
            self._tell(alert, str(offset))
        self._notifications.note(alert, is_wanted, time.time(), upcoming)

    def recall(self, alert: Alert, upcoming: list[Alert], written: float) -> None:
        self._notifications.note(alert, self._notifications.is_wanted(alert, upcoming), written, upcoming)

    def keep_up(self) -> None:
        if alert := self._notifications.outlasting(time.time()):
            self._tell(alert, "outlasting")
            self._notifications.note_outlasting(alert, time.time())

    def _tell(self, alert: Alert, place: str) -> None:
        # An incident's id comes again in another pipeline on the same data, or after a reset.
        delivery = f"{self._name}-{alert.incident}-{alert.status}-{place}"
        self._post(alert, {"Streamcp-Pipeline": self._name, "Idempotency-Key": delivery})
        self._count("delivered")

    def _post(self, alert: Alert, headers: dict[str, str]) -> None:
        own = self._alerts
        headers |= _authorized(own.webhook_authorization)
        post(own.webhook or "", msgspec.json.encode(alert), headers, seconds(own.timeout))


def _headline(pipeline: str, alert: Alert) -> str:
    whose = ", all keys" if alert.scope == "fleet" else "" if alert.key is None else f", key {alert.key}"
    return f"{alert.kind} in {pipeline}{whose}"


def slack_body(pipeline: str, alert: Alert) -> bytes:
    state = alert.severity if alert.status == "firing" else "resolved"
    when = f" at {alert.time:%Y-%m-%d %H:%M} UTC" if alert.time else ""
    text = f"[{state}] {_headline(pipeline, alert)}{when}\n{alert.message}"
    return msgspec.json.encode({"text": html.escape(text, quote=False), "mrkdwn": False})


class Slack(Webhook):
    _last = -math.inf

    def _post(self, alert: Alert, headers: dict[str, str]) -> None:
        time.sleep(max(0.0, self._last + SLACK_GAP - time.monotonic()))
        try:
            post(
                self._alerts.slack or "",
                slack_body(self._name, alert),
                headers,
                seconds(self._alerts.timeout),
            )
        finally:
            self._last = time.monotonic()


class Alertmanager:
    """It does its own grouping, so it gets every alert. It forgets an open one unless that is sent again."""

    wait = 0.0

    def __init__(self, settings: Settings, count: Callable[[str], None]) -> None:
        self._name, self._alerts, self._count = settings.name, settings.alerts, count
        self._url = (settings.alerts.alertmanager or "").rstrip("/").removesuffix(
            "/api/v2/alerts"
        ) + "/api/v2/alerts"
        self._open: dict[str, Alert] = {}
        self._resend_at = 0.0

    def _is_wanted(self, alert: Alert) -> bool:
        return alert.severity in SEVERITIES[SEVERITIES.index(self._alerts.min_severity) :]

    def send(self, alert: Alert, upcoming: list[Alert], offset: int) -> None:
        if self._is_wanted(alert):
            self._post([alert])
        self.recall(alert, upcoming, 0.0)

    def recall(self, alert: Alert, upcoming: list[Alert], written: float) -> None:
        self._open.pop(alert.incident, None)
        if alert.status == "firing" and self._is_wanted(alert):
            self._open[alert.incident] = alert

    def keep_up(self) -> None:
        if time.monotonic() >= self._resend_at:
            alerts = list(self._open.values())
            for start in range(0, len(alerts), MOST_IN_POST):
                self._post(alerts[start : start + MOST_IN_POST])
            self._resend_at = time.monotonic() + seconds(self._alerts.resend)

    def _post(self, alerts: list[Alert]) -> None:
        body, own = msgspec.json.encode(list(map(self._postable, alerts))), self._alerts
        post(self._url, body, _authorized(own.alertmanager_authorization), seconds(own.timeout))
        self._count("delivered")

    def _postable(self, alert: Alert) -> dict[str, Any]:
        """Its labels are its identity there, so they are the same from its start to its end."""
        named = (
            "incident",
            "group",
            "kind",
            "severity",
            "scope",
            "key",
            "category",
            "input",
            "model_version",
        )
        labels = {name: str(value) for name in named if (value := getattr(alert, name)) is not None}
        labels |= {"alertname": "Streamcp" + alert.kind.title().replace("_", ""), "pipeline": self._name}
        lasts = MISSED_RESENDS * seconds(self._alerts.resend) if alert.status == "firing" else 0.0
        return {
            "labels": labels,
            "annotations": {"summary": _headline(self._name, alert), "description": alert.message},
            "endsAt": datetime.fromtimestamp(time.time() + lasts, UTC),
        }


# By the setting that holds the address.
RECEIVERS: dict[str, Callable[[Settings, Callable[[str], None]], Receiver]] = {
    "webhook": Webhook,
    "slack": Slack,
    "alertmanager": Alertmanager,
}
