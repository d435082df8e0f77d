"""The rules of asking again, on a clock of the test's own. test_faults.py has a real broker die under a request."""

from types import SimpleNamespace
from unittest import mock

import pytest
from kafka import errors

from streamcp.errors import Stopped
from streamcp.kafka.client.kafka_python.admin import PythonAdmin
from streamcp.kafka.client.kafka_python.connector import Connector
from streamcp.kafka.client.renewing_admin import RenewingAdmin
from streamcp.kafka.client.transport import Unavailable
from streamcp.settings.sections import Kafka


@pytest.fixture
def brokers(monkeypatch):
    """They take `brokers.need` seconds to count a group's members. `brokers.clients` has each client made."""
    brokers = SimpleNamespace(now=0.0, need=0.0, clients=[])

    def sleep(seconds):
        brokers.now += seconds

    def connect(timeout):
        def count(_):
            sleep(min(timeout, brokers.need))
            if brokers.need > timeout:
                raise Unavailable("timed out")
            return 3

        brokers.clients.append(mock.Mock(**{"member_count.side_effect": count}))
        return brokers.clients[-1]

    clock = SimpleNamespace(monotonic=lambda: brokers.now, sleep=sleep)
    monkeypatch.setattr("streamcp.kafka.client.renewing_admin.time", clock)
    brokers.admin = RenewingAdmin(Kafka(connect_timeout="15s"), connect)
    return brokers


def test_a_client_that_failed_is_closed_and_one_that_answers_is_kept(brokers):
    brokers.clients[0].member_count.side_effect = Unavailable("the coordinator is not there yet")
    assert [brokers.admin.member_count("g") for _ in range(2)] == [3, 3]
    assert [client.close.call_count for client in brokers.clients] == [1, 0]


def test_a_slow_cluster_gets_longer_tries(brokers):
    brokers.need = 5
    assert brokers.admin.member_count("g") == 3


def test_the_tries_end_soon_after_the_connect_timeout(brokers):
    brokers.need = float("inf")
    with pytest.raises(Unavailable, match="timed out"):
        brokers.admin.member_count("g")
    assert 14.8 < brokers.now < 22.5


def test_a_refusal_is_not_asked_again(brokers):
    brokers.clients[0].member_count.side_effect = Stopped("refused the login")
    with pytest.raises(Stopped):
        brokers.admin.member_count("g")
    assert len(brokers.clients) == 1


def members_if_told(error):
    connector = Connector(Kafka())
    answer = {"g": {"members": [], "error": str(error(""))}}
    connector.connect = lambda *_: mock.Mock(**{"describe_groups.return_value": answer})
    return PythonAdmin(connector, 1.0).member_count("g")


@pytest.mark.parametrize("error", [errors.NotCoordinatorError, errors.CoordinatorLoadInProgressError])
def test_a_coordinator_that_cannot_say_is_not_taken_for_a_group_without_workers(error):
    with pytest.raises(Unavailable):
        members_if_told(error)


def test_a_group_that_does_not_exist_has_no_workers():
    assert members_if_told(errors.GroupIdNotFoundError) == 0
