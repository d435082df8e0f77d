"""A time limit for calls that may never return, above all those of transactions.

kafka-python's take no timeout. librdkafka's take one, yet after a broker's restart one can outlast it for good.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from streamcp.kafka.client.transport import Unavailable


def within(seconds: float, call: Callable[[], object]) -> None:
    """A call that is given up goes on in the background. A transaction's does until the next producer fences it."""
    result: Future[object] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if not wait([result], seconds).done:
        raise Unavailable(f"the brokers did not answer within {seconds:g} s")
    result.result()
