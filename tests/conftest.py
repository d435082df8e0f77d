import contextlib
import os

import pytest

from tests.support.broker import NoBroker, any_broker
from tests.support.pipeline import Pipeline

# The fixtures that start a broker, Chromium, and Prometheus.
SERVER_FIXTURES = {"broker", "browse", "serve"}


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests that are marked long")


def pytest_configure(config):
    """In a parallel run of all the tests, pytest's workers share one broker. Each would start its own."""
    is_whole = config.args_source == config.ArgsSource.TESTPATHS and not config.option.markexpr
    if is_whole and config.option.numprocesses and not hasattr(config, "workerinput"):
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        with contextlib.suppress(NoBroker):  # the `broker` fixture says why
            os.environ["STREAMCP_TEST_BROKER"] = stack.enter_context(any_broker())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.option.long:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    # The longest test goes first, or it would run on alone at the end.
    items.sort(key=lambda item: "faults_on_three_brokers" not in item.name)
    for item in items:
        if SERVER_FIXTURES.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


def without_broker(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no Kafka broker: {reason}")


@pytest.fixture(scope="session")
def broker():
    """The address of a real broker."""
    try:
        with any_broker() as bootstrap:
            yield bootstrap
    except NoBroker as reason:
        without_broker(reason)


@pytest.fixture
def make_pipeline(broker, tmp_path):
    made = []

    def make(client="kafka-python", bootstrap=broker, **sections):
        made.append(Pipeline(tmp_path, bootstrap, client, **sections))
        return made[-1]

    yield make
    for pipeline in made:
        pipeline.close()
