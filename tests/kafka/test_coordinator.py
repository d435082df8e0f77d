"""A group's coordinator may not be there yet, as on a new cluster."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
from kafka import errors

from streamcp.kafka.client.kafka_python.admin import PythonAdmin


def admin_answering(answers, timeout):
    client = mock.Mock(**{"describe_groups.side_effect": answers})
    kafka = SimpleNamespace(connect_timeout=timeout)
    return PythonAdmin(SimpleNamespace(translated=nullcontext, kafka=kafka, connect=lambda *_: client))


def test_counting_members_waits_for_the_coordinator():
    answers = [errors.CoordinatorNotAvailableError(), errors.NotCoordinatorError(), {"g": {"members": ["a"]}}]
    assert admin_answering(answers, "30s").member_count("g") == 1


def test_the_wait_ends_with_the_connect_timeout():
    with pytest.raises(errors.CoordinatorNotAvailableError):
        admin_answering(errors.CoordinatorNotAvailableError(), "50ms").member_count("g")
