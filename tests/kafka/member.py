"""A group member in a process of its own, so that a test can freeze it.

Prints the tenures of each new grant. A line on stdin makes it commit with its first or its latest grant.
"""

import json
import select
import sys

from streamcp.kafka.client.choice import open_transport
from streamcp.kafka.client.transport import Partition, Unavailable
from streamcp.kafka.commit import Transactions
from streamcp.settings.sections import Kafka


def identity(grant):
    """The generation and the member id."""
    if isinstance(grant.proof, bytes):
        from streamcp.kafka.client.confluent.group import identity

        return identity(grant.proof)
    return grant.proof.generation_id, grant.proof.member_id


def main(bootstrap, client, name):
    transport = open_transport(Kafka(bootstrap=bootstrap, client=client, session_timeout="2s"))
    group, transactions, grants = transport.group(name, name), Transactions(transport, f"{name}.frozen"), []
    while True:
        try:
            grant = group.poll()
        except Unavailable:
            continue
        if grant and grant not in grants[-1:]:
            grants.append(grant)
            generation, member = identity(grant)
            print(
                json.dumps({"tenures": grant.tenures, "fenced": generation >= 0 and bool(member)}), flush=True
            )
        if select.select([sys.stdin], [], [], 0)[0]:
            which = input()
            try:
                message = (name, 0, None, which.encode(), None)
                transactions.commit([message], {Partition(name, 0): 1}, grants[0 if which == "first" else -1])
                print(json.dumps({"commit": "done"}), flush=True)
            except Unavailable as error:
                transactions.open()
                print(json.dumps({"commit": type(error).__name__}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
