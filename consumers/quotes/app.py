"""A web handler that quotes a delivery time with its region. It is plain WSGI, so any server can run it."""

import json
import sys
from wsgiref.simple_server import make_server

from streamcp.kafka import Reader

LARGEST_BODY = 10_000


def estimate(order):
    """Your model goes here."""
    return 8 + 3 * float(order["km"])


def application_for(reader):
    def application(request, respond):
        try:
            order = json.loads(
                request["wsgi.input"].read(min(abs(int(request["CONTENT_LENGTH"])), LARGEST_BODY))
            )
            if request["PATH_INFO"] == "/delivered":
                reader.label(order)
                status, body = "202 Accepted", {}
            else:
                status, body = "200 OK", reader.predict(order | {"estimate": estimate(order)}).as_dict()
        except (KeyError, TypeError, ValueError) as error:
            status, body = "400 Bad Request", {"error": str(error)}
        respond(status, [("Content-Type", "application/json")])
        return [json.dumps(body).encode()]

    return application


if __name__ == "__main__":
    with Reader(sys.argv[1]) as own, make_server("127.0.0.1", 8000, application_for(own)) as server:
        server.serve_forever()
