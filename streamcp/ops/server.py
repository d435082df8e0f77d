"""/metrics, /healthz and /readyz."""

import contextlib
import errno
import logging
import socket
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from streamcp.errors import Stopped
from streamcp.ops.health import Health

DEFAULT = "127.0.0.1:9464"
log = logging.getLogger("streamcp")


@contextlib.contextmanager
def serving(listen: str | None, metrics: Any, health: Health) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    checks = {"/healthz": health.not_alive, "/readyz": health.not_ready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, status, body = self.path.partition("?")[0], 404, b"try /metrics, /healthz or /readyz\n"
            if path == "/metrics":
                status, body = 200, generate_latest(registry)
            elif path in checks:
                problems = checks[path]()
                status, body = 503 if problems else 200, "\n".join([*(problems or ["ok"]), ""]).encode()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(b"" if self.command == "HEAD" else body)

        def do_HEAD(self) -> None:
            self.do_GET()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with _bound(listen, Handler) as server:
        host = (listen or DEFAULT).rpartition(":")[0]
        log.info("metrics and health are on http://%s:%d", host, server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _OverIPv6(ThreadingHTTPServer):
    address_family = socket.AF_INET6

    def server_bind(self) -> None:
        self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)  # so [::] takes IPv4 too
        super().server_bind()


def _bound(listen: str | None, handler: type[BaseHTTPRequestHandler]) -> ThreadingHTTPServer:
    host, _, port = (listen or DEFAULT).rpartition(":")
    try:
        return (_OverIPv6 if host.startswith("[") else ThreadingHTTPServer)(
            (host.strip("[]"), int(port)), handler
        )
    except OSError as error:
        if listen is None and error.errno == errno.EADDRINUSE:  # a second worker on one machine
            return ThreadingHTTPServer((host, 0), handler)
        raise Stopped(f"cannot listen on {listen or DEFAULT}: {error.strerror}. Set ops.listen") from None
