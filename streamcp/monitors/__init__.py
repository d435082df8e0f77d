"""Alerts for when the promised error rate, or exchangeability, breaks."""

from streamcp.monitors.alerts import Alert
from streamcp.monitors.audit import Audit, audit_errors
from streamcp.monitors.contest import ChallengerMonitor
from streamcp.monitors.fleet import FleetMonitor
from streamcp.monitors.martingale import ConformalMartingale
from streamcp.monitors.validity import ValidityMonitor

__all__ = [
    "Alert",
    "Audit",
    "ChallengerMonitor",
    "ConformalMartingale",
    "FleetMonitor",
    "ValidityMonitor",
    "audit_errors",
]
