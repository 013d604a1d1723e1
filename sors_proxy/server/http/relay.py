"""Relays an answer as it arrives. Status, headers and bytes are the engine's."""

from time import perf_counter
from typing import Protocol

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict

from sors_proxy.apis.usage import shorten
from sors_proxy.server.exchanges import NOT_WAITING, Exchange
from sors_proxy.server.http import failures
from sors_proxy.server.http.engine import end_to_end

_ENDS = 4096  # bytes kept of an answer's beginning and end, where its usage is


class Recording(Protocol):
    def add(self, chunk: bytes) -> None: ...

    async def finish(self) -> None: ...


def own_headers(exchange: Exchange, headers: CIMultiDict[str]) -> None:
    headers["X-Sors-Outcome"] = exchange.outcome
    if exchange.cache:
        headers["X-Sors-Cache"] = exchange.cache
    if exchange.turn_would_help:
        headers["X-Sors-Hint"] = "turn_would_help"
    if exchange.request_id:
        headers.setdefault("X-Request-Id", exchange.request_id)


async def relay(
    request: web.Request, answer: aiohttp.ClientResponse, exchange: Exchange, recording: Recording | None = None
) -> web.StreamResponse:
    headers = end_to_end(answer.headers)
    own_headers(exchange, headers)
    exchange.status = answer.status
    content, api = answer.content, exchange.api
    if content.is_eof() and request.method != "HEAD" and content.exception() is None:
        body = content.read_nowait()
        exchange.first_byte = perf_counter() - exchange.started
        exchange.usage = api.usage(body, body) if api else None
        exchange.complete = True
        if recording is not None:
            recording.add(body)
            await recording.finish()
        return web.Response(status=answer.status, reason=answer.reason, headers=headers, body=body)

    response = web.StreamResponse(status=answer.status, reason=answer.reason, headers=headers)
    if hdrs.TRANSFER_ENCODING not in answer.headers:
        response.content_length = answer.content_length
    exchange.response = response
    head, tail = b"", bytearray()
    read, write = content.readany, response.write
    try:
        await response.prepare(request)
        exchange.idle = 0
        while chunk := await read():
            tail += chunk
            if len(tail) > 2 * _ENDS:
                head = head or bytes(tail[:_ENDS])
                shorten(tail, _ENDS)
            if not exchange.first_byte:
                exchange.first_byte = perf_counter() - exchange.started
            if recording is not None:
                recording.add(chunk)
                if content.at_eof():  # the client may ask again the moment that it has this chunk
                    await recording.finish()
            exchange.idle = NOT_WAITING
            await write(chunk)
            exchange.idle = 0
        exchange.complete = True
    except ConnectionResetError:
        exchange.status = 499
        break_off(request)
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError):
        raise failures.engine_failed("it broke off its answer") from None
    finally:
        answer.release()  # closes the connection unless the answer ended, which stops the engine's work
        if api is not None:
            exchange.usage = api.usage(head or bytes(tail), bytes(tail))
        if recording is not None:
            # SDKs hang up on the last event. The recording itself knows whether it is whole.
            await recording.finish()
    return response


def break_off(request: web.Request) -> None:
    """A response that merely ends looks whole to an SDK. A closed socket does not."""
    if request.transport is not None:
        request.transport.close()
