"""A stand-in for an OAuth server, on the loopback. It gives unsigned tokens for one client's credentials."""

import base64
import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def _part(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


@contextlib.contextmanager
def token_server(client, secret):
    """Yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = self.rfile.read(int(self.headers["Content-Length"]))
            login = "Basic " + base64.b64encode(f"{client}:{secret}".encode()).decode()
            is_known = self.headers["Authorization"] == login and b"grant_type=client_credentials" in asked
            claims = {"sub": client, "iat": int(time.time()) - 5, "exp": int(time.time()) + 600}
            self.send_response(200 if is_known else 401)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(
                json.dumps(
                    {"access_token": f"{_part({'alg': 'none'})}.{_part(claims)}."}
                    if is_known
                    else {"error": "invalid_client"}
                ).encode()
            )

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/token"
        server.shutdown()
