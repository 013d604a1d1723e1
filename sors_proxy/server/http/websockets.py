"""Relays a WebSocket in both directions."""

import asyncio

import aiohttp
from aiohttp import WSMsgType, hdrs, web
from multidict import CIMultiDict

from sors_proxy.server.exchanges import NOT_WAITING, Exchange
from sors_proxy.server.http import failures
from sors_proxy.server.http.engine import Engine, describe
from sors_proxy.server.http.relay import own_headers

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


def is_websocket(request: web.Request) -> bool:
    return (
        request.headers.get(hdrs.UPGRADE, "").lower() == "websocket" and web.WebSocketResponse().can_prepare(request).ok
    )


async def relay_websocket(
    request: web.Request, headers: CIMultiDict[str], engine: Engine, exchange: Exchange, most_bytes: int
) -> web.StreamResponse:
    offered = [
        name.strip() for name in ",".join(headers.popall(hdrs.SEC_WEBSOCKET_PROTOCOL, ())).split(",") if name.strip()
    ]
    for name in (hdrs.SEC_WEBSOCKET_KEY, hdrs.SEC_WEBSOCKET_VERSION, hdrs.SEC_WEBSOCKET_EXTENSIONS):
        headers.popall(name, None)
    url = engine.url(request.rel_url.raw_path, request.rel_url.raw_query_string)
    try:
        upstream = await engine.websockets.ws_connect(url, headers=headers, protocols=offered, max_msg_size=most_bytes)
    except aiohttp.WSServerHandshakeError as error:
        status = error.status if error.status >= 400 else 502
        raise failures.Failure(
            status, "websocket_refused", f"The engine answered the WebSocket handshake with {error.status}."
        ) from None
    except (aiohttp.ClientError, OSError) as error:
        raise failures.engine_failed(describe(error)) from None
    exchange.idle = NOT_WAITING
    async with upstream:
        client = web.WebSocketResponse(
            protocols=[upstream.protocol] if upstream.protocol else (), max_msg_size=most_bytes
        )
        own_headers(exchange, client.headers)
        await client.prepare(request)
        exchange.response, exchange.status = client, 101
        async with asyncio.TaskGroup() as both:
            both.create_task(_pump(client, upstream))
            both.create_task(_pump(upstream, client))
    exchange.complete = True
    return client


async def _pump(source: Socket, target: Socket) -> None:
    try:
        while (message := await source.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
            await (target.send_str if message.type is WSMsgType.TEXT else target.send_bytes)(message.data)
    except ConnectionError:
        await source.close(code=aiohttp.WSCloseCode.INTERNAL_ERROR)
        return
    if message.type is WSMsgType.CLOSE:
        await target.close(code=message.data or aiohttp.WSCloseCode.OK, message=(message.extra or "").encode())
    elif message.type is not WSMsgType.CLOSING:
        await target.close(code=aiohttp.WSCloseCode.INTERNAL_ERROR)
