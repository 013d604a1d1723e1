"""The client of the engine. It adds nothing to a request, and keeps nothing between two."""

import errno
import os
import socket
import sys
from contextvars import ContextVar
from functools import lru_cache
from time import perf_counter
from typing import Any

import aiohttp
from aiohttp import hdrs
from multidict import CIMultiDict, CIMultiDictProxy, istr
from yarl import URL

from sors_proxy.server.http import failures, open_files

MAX_HEADER_BYTES = 64 << 10  # cookies and tokens outgrow aiohttp's 8 KB
RETRY_WINDOW = 2.0  # a connection that was already closed fails at once; a later failure is the engine's
_IDLE_CONNECTION = 4.0  # engines close theirs after five seconds
# A thinking engine is as silent as one whose machine has gone, but only the first answers these probes: 60 s in all.
if sys.platform == "darwin":
    _FIRST_PROBE = socket.TCP_KEEPALIVE
else:
    _FIRST_PROBE = socket.TCP_KEEPIDLE
_KEEP_ALIVE = {_FIRST_PROBE: 30, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 3}
if sys.platform == "linux":  # no probe is sent while a request is unacknowledged, so that needs a limit of its own
    _KEEP_ALIVE[socket.TCP_USER_TIMEOUT] = 60_000
_HOP_BY_HOP = frozenset({
    "connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade", "proxy-authorization",
    "proxy-authenticate", "proxy-connection", "host", "expect", "content-length",
})  # fmt: skip
_CONNECTION_LOST = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)
# aiohttp has no public way to ask whether a connection came from the pool, but it says when it opens one.
_opened: ContextVar[list[bool]] = ContextVar("opened")


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    """The headers that a proxy passes on. The length is not among them: a rewritten body has its own."""
    passed = headers.copy()
    for name in _dropped((*headers,), headers.get(hdrs.CONNECTION, "")):
        del passed[name]
    return passed


@lru_cache(maxsize=64)  # a client, or an engine, sends the same names every time
def _dropped(names: tuple[str, ...], connection: str) -> tuple[istr, ...]:
    hop_by_hop = _HOP_BY_HOP | {name.strip() for name in connection.lower().split(",")}
    return tuple(map(istr, hop_by_hop.intersection(name.lower() for name in names)))


class _Lost(aiohttp.ClientConnectionError):
    """Not one of the errors on which aiohttp repeats a request by itself."""


async def _without_aiohttp_retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except _CONNECTION_LOST as error:
        raise _Lost from error


async def _without_redirects(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """`ws_connect` has no option for this, and a redirect could name another host."""
    response = await _without_aiohttp_retry(request, send)
    if 300 <= response.status < 400:
        response.close()
        raise aiohttp.WSServerHandshakeError(response.request_info, (), status=response.status)
    return response


def _open_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    _opened.get([]).append(True)
    opened = socket.socket(address[0], address[1], address[2])
    open_files.note(opened.fileno())
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEP_ALIVE.items():
        opened.setsockopt(socket.IPPROTO_TCP, option, value)
    return opened


class Engine:
    def __init__(self, backend: str) -> None:
        self._base = URL(backend)
        self.url = lru_cache(maxsize=64)(self._url)
        self._pooled = self._session(keepalive_timeout=_IDLE_CONNECTION)
        self._fresh = self._session(force_close=True)
        self.websockets = self._session(middlewares=(_without_redirects,), force_close=True)

    async def close(self) -> None:
        for session in (self._pooled, self._fresh, self.websockets):
            await session.close()

    def _url(self, path: str, query: str) -> URL:
        """Built from parts, so no target can name another host, and nothing is re-quoted."""
        base = self._base
        path = base.raw_path.rstrip("/") + path
        return URL.build(scheme=base.scheme, authority=base.raw_authority, path=path, query_string=query, encoded=True)

    async def send(
        self, method: str, url: URL, headers: CIMultiDict[str], body: Any, repeatable: bool = True
    ) -> aiohttp.ClientResponse:
        """Sends once more if a pooled connection turns out to be closed.

        A body that cannot be repeated gets a new one.
        """
        middlewares = None if method == "POST" else (_without_aiohttp_retry,)
        try:
            if repeatable:
                opened: list[bool] = []
                _opened.set(opened)
                began = perf_counter()
                try:
                    return await self._pooled.request(
                        method, url, headers=headers, data=body, allow_redirects=False, middlewares=middlewares
                    )
                except (*_CONNECTION_LOST, _Lost) as error:
                    begun_to_answer = not isinstance(getattr(error, "message", ""), str)
                    stale = not opened and not isinstance(error, aiohttp.ClientConnectorError) and not begun_to_answer
                    if not stale or perf_counter() - began > RETRY_WINDOW:
                        raise
            return await self._fresh.request(
                method, url, headers=headers, data=body, allow_redirects=False, middlewares=middlewares
            )
        except (aiohttp.ClientError, OSError) as error:
            raise failures.engine_failed(describe(error)) from None

    def _session(
        self, middlewares: tuple[aiohttp.ClientMiddlewareType, ...] = (), **connector_options: Any
    ) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_open_socket, **connector_options),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            middlewares=middlewares,
            skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.USER_AGENT, hdrs.CONTENT_TYPE),
            max_field_size=MAX_HEADER_BYTES,
        )


def describe(error: BaseException) -> str:
    """The cause alone: aiohttp's own messages quote the URL, whose query may hold a key."""
    if isinstance(error, aiohttp.ClientSSLError):
        return f"TLS failed ({getattr(error.__cause__, 'verify_message', None) or 'is the engine serving https?'})"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name does not resolve"
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"cannot connect ({os.strerror(error.errno) if error.errno else 'no address answers'})"
    if getattr(error, "errno", None) == errno.ETIMEDOUT:
        return "its machine stopped answering"
    if isinstance(error, TimeoutError):
        return "connecting timed out"
    if isinstance(error, aiohttp.ClientResponseError):
        return "its answer was not valid HTTP"
    return "it closed the connection"
