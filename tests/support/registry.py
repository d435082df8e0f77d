"""A stand-in for a Schema Registry's HTTP interface, on the loopback."""

import base64
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class StandInRegistry:
    def __init__(self, tls=None):
        self.answers, self.requests = {}, []
        self.login = self.failure = None
        self.answering = threading.Event()
        self.answering.set()
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry.requests.append(self.path)
                registry.answering.wait(30)
                status, body = registry.answer(self.path.partition("?")[0], self.headers["Authorization"])
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a client that timed out has gone
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def register(self, schema, subject=None, **more):
        """Return the five bytes that frame its messages."""
        id, answer = len(self.answers) + 1, {"schema": json.dumps(schema), **more}
        self.answers[f"/schemas/ids/{id}"] = self.answers[f"/schemas/guids/{uuid.UUID(int=id)}"] = answer
        if subject:
            self.answers[f"/subjects/{subject}/versions/1"] = answer
        return id.to_bytes(5)

    def answer(self, path, authorization):
        if self.failure:
            return self.failure, {"error_code": self.failure}
        if self.login and authorization != "Basic " + base64.b64encode(self.login.encode()).decode():
            return 401, {"error_code": 401}
        if path in self.answers:
            return 200, self.answers[path]
        return 404, {"error_code": 40403 if path.startswith("/schemas/") else 404}

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
