"""Everything that is not planned goes to the engine with its method, raw path, query and streamed body."""

from aiohttp import hdrs, web
from multidict import CIMultiDict

from sors_proxy.planner import Reason
from sors_proxy.server.exchanges import Exchange
from sors_proxy.server.http.bodies import arriving
from sors_proxy.server.http.engine import Engine
from sors_proxy.server.http.relay import relay
from sors_proxy.server.http.websockets import is_websocket, relay_websocket


async def pass_through(
    request: web.Request, path: str, headers: CIMultiDict[str], engine: Engine, exchange: Exchange, largest_message: int
) -> web.StreamResponse:
    exchange.outcome = Reason.PASSTHROUGH
    if hdrs.UPGRADE in request.headers and is_websocket(request):
        return await relay_websocket(request, headers, engine, exchange, largest_message)
    if exchange.request_id:
        headers["X-Request-Id"] = exchange.request_id
    arrived = request.content.is_eof()
    if not arrived and request.content_length is not None:
        headers[hdrs.CONTENT_LENGTH] = str(request.content_length)
    url = engine.url(path, request.rel_url.raw_query_string)
    body = (request.content.read_nowait() or None) if arrived else arriving(request, exchange)
    answer = await engine.send(request.method, url, headers, body, repeatable=arrived)
    del body
    return await relay(request, answer, exchange)
