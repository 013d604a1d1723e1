"""Request bodies: read under a budget, inflated under a limit, and let go of once they are sent."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from time import perf_counter

from aiohttp import web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.payload import Payload

from sors_proxy.apis.wire import Chunks
from sors_proxy.server.exchanges import NOT_WAITING, Exchange
from sors_proxy.server.http import failures
from sors_proxy.settings import Settings

LARGE = 64 << 10  # from here a body is sent in slices, and not kept while the engine thinks
HUGE = 2 << 20  # from here work on a body is done in a thread, so that streams keep flowing
_SLICE = 1 << 20


async def arriving(request: web.Request, exchange: Exchange) -> AsyncIterator[bytes]:
    """A body's chunks. Only the time spent waiting for one counts against the client."""
    while True:
        exchange.awaits_body, exchange.idle = True, 0
        chunk = await request.content.readany()
        exchange.awaits_body, exchange.idle = False, 0
        if not chunk:
            return
        yield chunk


class BodyReader:
    def __init__(self, settings: Settings) -> None:
        self.held = self.peak = 0
        self._budget = settings.max_buffered_bytes
        self._limit = min(settings.max_request_bytes, self._budget)
        self._limit_name = "MAX_REQUEST_BYTES" if self._limit == settings.max_request_bytes else "MAX_BUFFERED_BYTES"

    def check_length(self, length: int) -> None:
        if length > self._limit:
            raise failures.too_large(self._limit, self._limit_name)
        if self.held + length > self._budget:
            raise failures.overloaded(self._budget)

    def read_arrived(self, request: web.Request, exchange: Exchange) -> bytes:
        body = request.content.read_nowait()
        self._hold(exchange, len(body))
        return body

    async def read(self, request: web.Request, exchange: Exchange) -> bytes:
        self.check_length(request.content_length or 0)
        chunks = []
        async for chunk in arriving(request, exchange):
            self._hold(exchange, len(chunk))
            chunks.append(chunk)
        exchange.idle = NOT_WAITING
        return await asyncio.to_thread(b"".join, chunks) if exchange.held > HUGE else b"".join(chunks)

    async def inflate(self, body: bytes, encoding: str, exchange: Exchange) -> bytes | None:
        """None for an encoding that Sors does not read, or a body that is not what it claims: the engine may judge."""
        if encoding.lower() not in ("gzip", "x-gzip", "deflate"):
            return None
        inflater, chunks, size = zlib.decompressobj(zlib.MAX_WBITS | 32), [], 0
        try:
            for start in range(0, len(body), _SLICE):
                rest = body[start : start + _SLICE]
                while not inflater.eof and (chunk := inflater.decompress(rest, _SLICE)):
                    size += len(chunk)
                    if size > self._limit:
                        raise failures.too_large(self._limit, self._limit_name)
                    self._hold(exchange, len(chunk), whole=False)
                    chunks.append(chunk)
                    rest = inflater.unconsumed_tail
                    await asyncio.sleep(0)
                if inflater.eof and (inflater.unused_data or start + _SLICE < len(body)):
                    return None
        except zlib.error:
            return None
        return b"".join(chunks) if inflater.eof else None

    def release(self, exchange: Exchange) -> None:
        self.held -= exchange.held
        exchange.held = 0
        if exchange.upload is not None:
            exchange.upload.chunks = exchange.upload = None

    def _hold(self, exchange: Exchange, size: int, whole: bool = True) -> None:
        if whole and exchange.held + size > self._limit:
            raise failures.too_large(self._limit, self._limit_name)
        if self.held + size > self._budget:
            raise failures.overloaded(self._budget)
        exchange.held += size
        self.held += size
        if self.held > self.peak:
            self.peak = self.held


class Upload(Payload):
    """A large body, sent without being copied whole."""

    def __init__(self, chunks: Chunks, exchange: Exchange) -> None:
        super().__init__(None, content_type="application/json")
        self.chunks: Chunks | None = chunks
        self.sent = False
        self.began = perf_counter()
        self._length = sum(map(len, chunks))
        self._exchange = exchange

    @property
    def size(self) -> int:
        return self._length

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self.chunks or ()).decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        self.sent = False
        for chunk in self.chunks or ():
            for start in range(0, len(chunk), _SLICE):
                await writer.write(memoryview(chunk)[start : start + _SLICE])
                self._exchange.idle = 0
        self.sent = True
