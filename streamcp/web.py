"""One HTTP request, for webhooks and the Schema Registry."""

import logging
import ssl
import urllib.parse
import urllib.request
from typing import NamedTuple

import urllib3

# Its records quote the address, which for a webhook is a secret.
logging.getLogger("urllib3").setLevel(logging.CRITICAL)


class NoAnswer(Exception):
    """The message may hold the address. `kind` never does."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(str(cause))
        self.kind = type(cause).__name__


class Answer(NamedTuple):
    status: int
    body: bytes
    retry_after: float
    """The seconds that the server asks to be left alone for, or 0."""


def request(
    url: str,
    headers: dict[str, str],
    timeout: float,
    *,
    body: bytes | None = None,
    most_bytes: int = 0,
    trust: ssl.SSLContext | None = None,
    direct: bool = False,
) -> Answer:
    """POST if there is a body, and otherwise GET. It goes through the environment's proxy unless `direct`.

    It follows no redirect: that would carry a password to another host, or pass for a delivery.
    """
    try:
        with _pool(url, trust, direct) as pool:
            response = pool.request(
                "GET" if body is None else "POST",
                url,
                body=body,
                headers=headers,
                timeout=timeout,
                retries=False,
                redirect=False,
                preload_content=False,
            )
            with response:
                data = response.read(most_bytes) if most_bytes else b""
                return Answer(response.status, data, _retry_after(response))
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise NoAnswer(error.__cause__ or error) from None


def _pool(url: str, trust: ssl.SSLContext | None, direct: bool) -> urllib3.PoolManager:
    """urllib3 does not read `https_proxy` and its like."""
    parts = urllib.parse.urlsplit(url)
    proxy = urllib.request.getproxies().get(parts.scheme)
    if direct or not proxy or urllib.request.proxy_bypass(parts.netloc):
        return urllib3.PoolManager(ssl_context=trust)
    address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=address.auth and urllib.parse.unquote(address.auth))
    return urllib3.ProxyManager(address.url, proxy_headers=login, ssl_context=trust)


def _retry_after(response: urllib3.BaseHTTPResponse) -> float:
    try:
        return urllib3.Retry().get_retry_after(response) or 0.0
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0.0
